"""Plots of tests, and of what explains a difference."""
