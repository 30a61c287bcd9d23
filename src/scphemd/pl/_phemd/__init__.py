"""Plots of subtypes, and of the cells that specimens hold."""
