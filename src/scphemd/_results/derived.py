"""The specimens' columns that scphemd computed, and that are therefore no metadata."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import text_array

from .dependencies import DISTANCES, computed_from
from .map_results import Entropy, Groups, Noise
from .store import columns_from

_ONE_CLOUD = 0.05
_MIN_SPECIMENS = 16  # fewer can be true clusters that the test has missed


def derived_columns(specimens: AnnData) -> list[str]:
    """Name the columns that were computed from the specimens' compositions or distances, and their copies."""
    kinds = [kind for kind in computed_from(DISTANCES) if kind is not Noise]
    kinds.append(Entropy)
    derived = [name for name in (*columns_from(specimens, kinds), Groups.column.name()) if name in specimens.obs]
    # True labels may well divide the specimens as the computed groups do, so only the very same values are a copy.
    values = {name: tuple(text_array(own)) for name, own in specimens.obs.items() if derived and own.dtype != bool}
    computed = {values[name] for name in derived if name in values}
    copies = [str(name) for name, own in values.items() if own in computed]
    # They would hardly follow an arbitrary cut through one cloud, though, specimen for specimen.
    groups = Groups.load(specimens) if Groups.is_in(specimens) else None
    is_cut = groups is not None and groups.verdict == Groups.CONTINUUM and (groups.pvalue or 0) > _ONE_CLOUD
    if is_cut and Groups.column.is_in(specimens) and specimens.n_obs >= _MIN_SPECIMENS:
        cut = pd.factorize(Groups.column.read(specimens))[0]
        copies += [
            str(name) for name, own in specimens.obs.items() if np.array_equal(pd.factorize(text_array(own))[0], cut)
        ]
    return list(dict.fromkeys([*derived, *copies]))
