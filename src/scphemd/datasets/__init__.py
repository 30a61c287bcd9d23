"""Simulated data with the truth attached. Nothing here needs the network."""

from ._branching import branching
from ._cell_line import cell_line
from ._screen import screen

__all__ = ["branching", "cell_line", "screen"]
