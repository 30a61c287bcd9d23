"""Compare specimens by the cells they are made of."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import datasets, get, io, pl, pp, settings, tl

__all__ = ["datasets", "get", "io", "pl", "pp", "settings", "tl"]
__version__ = version("scphemd")


def __getattr__(name: str) -> ModuleType:
    # Subpackages load on first use, because anndata, numba and matplotlib take seconds to import.
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
