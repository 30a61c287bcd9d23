"""Change the subtypes or specimens of a finished fit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from scphemd._core.cells.subtypes import number_along_manifold
from scphemd._core.common.grouped import count_distinct, kmeans
from scphemd._core.common.nearest import build_index
from scphemd._data.artefacts import only
from scphemd._data.columns import Labels, first_rows, label_colors, recoded, text_array
from scphemd._data.design import as_list
from scphemd._data.mudata import CellData
from scphemd._results import Cells, Cohort, Embedded, Manifold, check_free, read_fit, require_unchanged
from scphemd._specimens.table import large_enough
from scphemd._utils import check_count, listed

from .embed_cells import kept_first
from .histograms import Ground
from .phemd import finish
from .subtypes import add_subtypes

_OWN_GROUND = (
    "Your own `ground` has no distances for {}. Go back to `ph.tl.ground_distance(adata)`, {}, and then give it the "
    "new table."
)


def revise[Data: CellData](
    adata: Data,
    *,
    rename: Mapping[str, str] | pd.Series | None = None,
    split: Mapping[str, int] | None = None,
    drop: str | Iterable[str] = (),
    drop_specimens: str | Iterable[str] = (),
    key: str = "phemd",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> Data | None:
    """Rename, merge, split or drop subtypes, or drop specimens, and redo all that follows PHATE.

    No cell is deleted. Those of a dropped subtype lose their subtype, and shares are of the cells that remain. The
    fit's other settings stay. Fetch the specimens again afterwards.

    Parameters
    ----------
    adata
        Cells on which :func:`phemd` has run, with `key` as its `key_added`.
    rename
        New names of some subtypes, as from :func:`scphemd.get.subtype_names`. Subtypes that get one name are merged.
    split
        The number of parts into which to divide some subtypes, by k-means. The parts of "C-3" are
        "C-3.1", "C-3.2", ... It comes first, so `rename` and `drop` may name the parts.
    drop
        Subtypes to leave out, such as debris, under the names that they have before `rename`.
    drop_specimens
        Specimens to leave out. Their cells keep their subtypes.
    {rng, copy}

    Returns
    -------
    None, or a copy if `copy` is set. Replaces the result of :func:`phemd`, apart from the cells' coordinates.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(20)
    >>> ph.tl.phemd(adata, "specimen", n_subtypes=4)
    >>> ph.tl.revise(adata, rename={"C-1": "near", "C-2": "near"}, drop_specimens="A")
    >>> specimens = ph.get.specimens(adata)
    >>> specimens.n_obs, list(specimens.var_names)
    (19, ['near', 'C-3', 'C-4'])
    """
    cells = Cells(adata, key=key, copy=copy)
    present, own = read_fit(cells.adata, Cohort, key), Cohort.labels.name(key)
    present.require_whole()
    require_unchanged(cells.adata, fit := present.result, "values")
    check_free(cells.adata, Cohort, key, adopted=own)
    before = present.subtypes()
    is_there = before.sizes() > 0
    before, of_fit = before.only(is_there), np.flatnonzero(is_there)
    if split:
        if fit.ground == "user":
            raise ValueError(_OWN_GROUND.format("the parts of subtypes", "split"))
        before = _split(before, {str(name): count for name, count in split.items()}, fit.manifold)
    renamed = {str(old): new for old, new in ({} if rename is None else rename).items()}
    if blank := [old for old, new in renamed.items() if not isinstance(new, str) or not new.strip()]:
        raise ValueError(f"`rename` gives {listed(blank)} no name. Give text, or pass them as `drop`.")
    _among(renamed, before.names, "rename")
    kept = ~_among(drop, before.names, "drop")
    if not kept.any():
        raise ValueError("`drop` names every subtype. Keep at least one.")
    into = np.full(len(kept), -1)
    into[kept], names = pd.factorize(text_array([renamed.get(name, name) for name in before.names[kept]]))
    subtypes, sources = Labels(recoded(before.codes, into), text_array(names)), first_rows(into)

    is_merged = len(names) < kept.sum() or len(of_fit) < len(fit.subtypes) - (~is_there).sum()

    everyone = present.specimens
    is_wanted = ~_among(drop_specimens, everyone.names, "drop_specimens") & (
        np.arange(len(everyone.names)) < len(fit.specimens)
    )
    specimens = large_enough(only(everyone, subtypes.codes >= 0), fit.specimen_key, fit.min_cells, wanted=is_wanted)

    ground: Ground = fit.params["ground"]
    if fit.ground == "user":
        if is_merged:
            raise ValueError(_OWN_GROUND.format("merged subtypes", "merge"))
        ground = fit.ground_distance[np.ix_(of_fit[sources], of_fit[sources])]
    embedded = read_fit(cells.adata, Embedded, key).result
    embedded = replace(embedded, specimens=specimens.names, cell_specimens=kept_first(everyone, specimens.names))
    subtyped = replace(
        add_subtypes(embedded, subtypes, fit.subtype_key and own),
        dropped=text_array([*(() if fit.dropped is None else fit.dropped), *before.names[~kept]]),
        is_merged=bool(is_merged or fit.is_merged),
    )
    result, values = finish(cells.adata, subtyped, fit.n_states, fit.params["rescale"], ground, rng)
    column = present.subtype_column
    colors = None if column is None or split else label_colors(cells.adata, column, before.names[sources])
    values |= {Cohort.labels: subtypes.categorical()} | ({} if colors is None else {Cohort.colors: colors})
    return cells.store(result, values, keep=True)


def _split(subtypes: Labels, counts: Mapping[str, int], manifold: Manifold) -> Labels:
    """Divide the drawn cells of some subtypes. Their other cells follow the drawn cell that they are tied to."""
    _among(counts, subtypes.names, "split")
    codes, names, points = subtypes.codes.astype(np.int32), list[str](), manifold.aligned()
    for code, name in enumerate(subtypes.names):
        cells = subtypes.codes == code
        codes[cells] = len(names)
        if name not in counts:
            names.append(name)
            continue
        check_count(f"split[{name!r}]", counts[name], 2)
        own = cells[manifold.drawn]
        if count_distinct(points[own]) < counts[name]:
            raise ValueError(
                f"The {own.sum():,} drawn cells of {name!r} cannot be divided into {counts[name]} parts. Ask for "
                "fewer, or fit again with a larger `n_draw`."
            )
        parts = kmeans(points[own], counts[name], n_starts=10, seed=0)[0]
        parts = number_along_manifold(parts, manifold.potential[own], manifold.coordinates[own])
        # With the user's own labels, a cell may be tied to a drawn cell of another subtype.
        codes[cells] += parts[build_index(points[own]).query(points)][manifold.nearest[cells]]
        names += [f"{name}.{part + 1}" for part in range(counts[name])]
    if len(taken := pd.Index(names)[pd.Index(names).duplicated()]):
        raise ValueError(f"`split` would make {listed(taken)}, which other subtypes are called. Rename those first.")
    return Labels(codes, text_array(names))


def _among(chosen: str | Iterable[str], names: np.ndarray, argument: str) -> np.ndarray:
    wanted = text_array(as_list(chosen))
    if unknown := [name for name in wanted if name not in names]:
        raise KeyError(f"`{argument}` has {listed(unknown)}. Choose from: {listed(names, 30)}.")
    return np.isin(names, wanted)
