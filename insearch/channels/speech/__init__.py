"""The `speech` channel, which finds what is said."""
