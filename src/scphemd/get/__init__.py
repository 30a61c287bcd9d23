"""Stored results, as objects of their own."""

from ._accuracy import accuracy
from ._screen import controls, resistance
from ._signature import signature
from ._specimens import specimens
from ._subpopulations import archetype_makeup, markers

__all__ = ["accuracy", "archetype_makeup", "controls", "markers", "resistance", "signature", "specimens"]
