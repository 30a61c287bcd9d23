"""Reading and writing files."""

from ._read_gct import read_gct
from ._read_lincs import read_lincs
from ._write_gctx import write_gctx

__all__ = ["read_gct", "read_lincs", "write_gctx"]
