"""Telling good cells from the other events of a cytometer."""
