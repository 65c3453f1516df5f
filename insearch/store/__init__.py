"""An index on disk: a SQLite catalogue over immutable segment files. docs/reference/format.md describes the folder."""
