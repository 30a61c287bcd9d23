"""Predicting what happens to a patient from the cells of a specimen."""
