"""Plots of archetypes and subpopulations."""
