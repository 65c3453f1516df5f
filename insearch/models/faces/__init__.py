"""Detecting, aligning and embedding faces."""
