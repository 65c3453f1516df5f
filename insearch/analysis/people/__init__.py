"""Who is in an index: its faces in groups, with the names and corrections that users give them."""
