"""Simulated data with the truth attached. Nothing here needs the network."""

from ._branching import branching
from ._cell_line import cell_line

__all__ = ["branching", "cell_line"]
