"""Files as such: finding media, knowing a file again, and reading text, tables and XML."""
