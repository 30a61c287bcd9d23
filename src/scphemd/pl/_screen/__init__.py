"""Plots of a drug screen."""
