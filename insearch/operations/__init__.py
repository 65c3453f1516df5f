"""The calls that work on a whole index: adding, removing, checking and describing."""
