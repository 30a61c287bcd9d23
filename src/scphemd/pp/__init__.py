"""Preprocessing: it prepares the values that the tools read."""

from ._arcsinh import arcsinh
from ._harmony import harmony
from ._pseudobulk import mixtures, pseudobulk
from ._recipe_premnas import recipe_premnas

__all__ = ["arcsinh", "harmony", "mixtures", "pseudobulk", "recipe_premnas"]
