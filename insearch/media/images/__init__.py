"""Still pictures and animations: opening them by content, with a file for each format that Pillow does not read."""
