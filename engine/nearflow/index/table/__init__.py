"""The rows themselves: vectors, lifetimes, spaces, and sets of row numbers."""
