"""Finding the footage and photos that have been reused. `finding.py` has the outline of the method."""
