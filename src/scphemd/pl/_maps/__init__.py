"""Plots of the distances between specimens, and of their map."""
