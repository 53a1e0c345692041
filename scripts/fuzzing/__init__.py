"""Fuzzing of the parsers that are our own."""
