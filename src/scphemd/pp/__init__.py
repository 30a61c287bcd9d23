"""Preprocessing: it prepares the values that the tools read."""

from scphemd._utils import fill_docstrings

from ._arcsinh import arcsinh
from ._clean.clean import clean
from ._harmony import harmony
from ._normalize_batches import normalize_batches
from ._pseudobulk import mixtures, pseudobulk
from ._recipe_premnas import recipe_premnas

__all__ = ["arcsinh", "clean", "harmony", "mixtures", "normalize_batches", "pseudobulk", "recipe_premnas"]
fill_docstrings(__name__)
