"""Marking the events of a cytometer that are not good cells."""
