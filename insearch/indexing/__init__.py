"""From files to committed segments."""
