"""The still formats that Pillow doesn't read, or reads only in part. Each file wraps the library for one format."""
