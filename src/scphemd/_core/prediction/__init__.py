"""Predicting specimens from side features, and the reverse."""
