"""The stores that channels keep their features in: postings, vectors and text."""
