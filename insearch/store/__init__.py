"""An index on disk: a SQLite catalogue over immutable segment files. docs/format.md describes the folder."""
