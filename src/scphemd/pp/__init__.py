"""Preprocessing: it prepares the values that the tools read."""

from ._arcsinh import arcsinh
from ._harmony import harmony

__all__ = ["arcsinh", "harmony"]
