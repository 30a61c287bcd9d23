"""Predicting what was not measured."""
