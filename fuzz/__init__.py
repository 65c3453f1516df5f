"""Fuzzers for the readers of indexes and text files."""
