"""Plots of a deconvolution."""
