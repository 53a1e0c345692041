"""Attributes, and which rows pass a filter."""
