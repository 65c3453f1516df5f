"""Concepts: kinds of thing or of scene that a user teaches by labelling shots."""
