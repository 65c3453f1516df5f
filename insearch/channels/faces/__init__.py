"""The `faces` channel, which finds people."""
