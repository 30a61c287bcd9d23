"""Simulated data with the truth attached, and four public data sets that are downloaded on first use."""

from scphemd._utils import fill_docstrings

from ._activation import activation
from ._branching import branching
from ._cell_line import cell_line
from ._download import cell_line_mixtures, leukaemia, melanoma
from ._screen import screen

__all__ = ["activation", "branching", "cell_line", "cell_line_mixtures", "leukaemia", "melanoma", "screen"]
fill_docstrings(__name__)
