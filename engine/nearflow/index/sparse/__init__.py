"""The inverted index, for sparse vectors."""
