"""PP-OCR: a detector of lines of text, and a recogniser that reads each."""
