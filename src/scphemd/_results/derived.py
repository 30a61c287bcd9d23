"""The specimens' columns that scphemd computed, and that are therefore no metadata."""

from anndata import AnnData

from scphemd._data.columns import text_array

from .dependencies import DISTANCES, computed_from
from .map_results import Entropy, Groups, Noise
from .store import columns_from


def derived_columns(specimens: AnnData) -> list[str]:
    """Name the columns that were computed from the specimens' compositions or distances, and their copies."""
    kinds = [kind for kind in computed_from(DISTANCES) if kind is not Noise]
    kinds.append(Entropy)
    derived = [name for name in (*columns_from(specimens, kinds), Groups.column.name()) if name in specimens.obs]
    # True labels may well divide the specimens as the computed groups do, so only the very same values are a copy.
    values = {name: tuple(text_array(own)) for name, own in specimens.obs.items() if derived and own.dtype != bool}
    computed = {values[name] for name in derived if name in values}
    return list(dict.fromkeys([*derived, *(str(name) for name, own in values.items() if own in computed)]))
