"""Stored results: a typed class for each, what it depends on, and how it is written and read."""
