"""Distances between specimens, and the map and geometry that follow from them."""
