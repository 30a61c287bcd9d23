"""Stored results, as objects of their own."""

from ._specimens import specimens

__all__ = ["specimens"]
