"""The store of local features: an inverted index of visual words, whose vocabulary grows with the collection."""
