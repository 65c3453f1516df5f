"""From examples to ranked hits."""
