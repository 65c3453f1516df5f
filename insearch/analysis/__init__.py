"""What is derived from an index, as opposed to extracted from the media."""
