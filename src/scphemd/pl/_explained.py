"""Check the tables that explain a difference."""

import pandas as pd

from .._storage.messages import listed


def require_columns(table: pd.DataFrame, columns: list[str], made_by: str) -> None:
    """Refuse anything but a table with these columns."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected the DataFrame that `{made_by}` returns, not a {type(table).__name__}.")
    if missing := [name for name in columns if name not in table.columns]:
        raise KeyError(f"The table lacks {listed(missing)}. Pass the one that `{made_by}` returns.")
