"""Plots of predictions."""
