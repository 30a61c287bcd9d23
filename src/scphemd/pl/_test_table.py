"""Check the table of a statistical test before it is drawn."""

import pandas as pd

from .._storage.messages import listed


def check_table(table: pd.DataFrame, columns: list[str], made_by: str) -> None:
    """Require rows, and the columns that the plot uses."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected the DataFrame that `{made_by}` returns, not a {type(table).__name__}.")
    if missing := [name for name in columns if name not in table.columns]:
        raise KeyError(f"The table lacks {listed(missing)}. Pass the DataFrame that `{made_by}` returns.")
    if table.empty:
        raise ValueError("The table has no rows. Select at least one.")
