"""Reading the effects of a screen."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import listed

from .record import Param, Result


class Effects(Result):
    """A screen's wells that were `left_out`, and the check of its `controls`."""

    kind, made_by, fixed_key = "susceptibility", "ph.tl.susceptibility", "susceptibility"
    threshold = Param[float]()

    left_out: pd.DataFrame
    controls: pd.DataFrame


def read_effects(effects: AnnData) -> Effects:
    """Fetch the record of `tl.susceptibility`. Conditions and subpopulations may have been selected since."""
    if not isinstance(effects, AnnData):
        raise TypeError(f"Expected the result of `ph.tl.susceptibility`, not a {type(effects).__name__}.")
    record = Effects.load(effects)
    if 0 in effects.shape:
        raise ValueError("`effects` is empty. Check the selection that made it.")
    return record


def require_one_line(effects: AnnData) -> None:
    """Refuse to pool cell lines."""
    if len(lines := effects.obs["cell_line"].dropna().unique()) > 1:
        raise ValueError(
            f"`effects` holds the cell lines {listed(lines)}, which are never pooled. Select one: "
            f"`effects[effects.obs['cell_line'] == {lines[0]!r}]`."
        )


def statuses(effects: AnnData) -> np.ndarray:
    """Call each subpopulation killable, resistant or, if its loss could seldom have been called, undetectable."""
    killed, testable = (np.asarray(effects.layers[name], dtype=bool) for name in ("killed", "testable"))
    lost_unproven = ((np.asarray(effects.X) <= read_effects(effects).threshold) & ~testable).any(axis=0)
    resistant = (testable.mean(axis=0) >= 0.5) & ~lost_unproven
    return np.select([killed.any(axis=0), resistant], ["killable", "resistant"], "undetectable")
