"""Simulated data with the truth attached. Nothing here needs the network."""

from ._branching import branching

__all__ = ["branching"]
