"""Words that are shown in the picture."""
