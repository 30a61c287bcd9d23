"""Stored results, as objects of their own."""

from ._accuracy import accuracy
from ._archetype_makeup import archetype_makeup
from ._controls import controls
from ._markers import markers
from ._resistance import resistance
from ._signature import signature
from ._specimens import specimens

__all__ = ["accuracy", "archetype_makeup", "controls", "markers", "resistance", "signature", "specimens"]
