"""Reading and writing files."""

from ._read_bulk import read_bulk
from ._read_fcs import read_fcs
from ._read_gct import read_gct
from ._read_lincs import read_lincs
from ._read_tables import read_tables
from ._write_fractions import write_fractions
from ._write_gctx import write_gctx
from ._write_table import write_table

__all__ = [
    "read_bulk",
    "read_fcs",
    "read_gct",
    "read_lincs",
    "read_tables",
    "write_fractions",
    "write_gctx",
    "write_table",
]
