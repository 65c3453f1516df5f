"""Saved searches. They have a database of their own, so they never wait for the writer of the index."""
