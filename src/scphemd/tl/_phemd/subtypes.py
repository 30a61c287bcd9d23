"""Give every cell a subtype."""

import numpy as np
from anndata import AnnData

from scphemd._core.cells.gaps import populations
from scphemd._core.cells.subtypes import automatic_subtypes, number_along_manifold
from scphemd._core.common.draw import seed_from
from scphemd._core.common.grouped import count_distinct, kmeans
from scphemd._data.artefacts import only, unmarked
from scphemd._data.columns import Labels, first_rows, label_colors, labels, text_array
from scphemd._data.mudata import CellData
from scphemd._results import Cells, Embedded, Manifold, Slot, Subtyped, check_free, cohort, usable_cells
from scphemd._utils import check_count, warn

MAX_SUBTYPES = 2_000


def subtypes[Data: CellData](
    adata: Data,
    *,
    n_subtypes: int | None = None,
    subtype_key: str | None = None,
    key: str = "phemd",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> Data | None:
    """Cluster the drawn cells into subtypes, or adopt the user's labels.

    The step of :func:`phemd` after :func:`embed_cells`, whose `key_added` is `key` here. :func:`histograms` comes
    next. It also reclusters a finished result without running PHATE again, and then drops the later steps' results.

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obs["phemd_subtype"]`, named "C-1", "C-2", ... along the manifold.
    Subtypes that only divide one continuum share a `var["population"]` in :func:`scphemd.get.specimens`.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(20)
    >>> ph.tl.embed_cells(adata, "specimen")
    >>> ph.tl.subtypes(adata, n_subtypes=3)
    >>> list(adata.obs["phemd_subtype"].cat.categories)
    ['C-1', 'C-2', 'C-3']
    """
    cells = Cells(adata, key=key, copy=copy)
    embedded = cohort.read_step(cells.adata, Embedded, key)
    check_free(cells.adata, Subtyped, key, adopted=subtype_key)
    given = given_subtypes(cells.adata, n_subtypes, subtype_key)
    result, found = add_subtypes(cells.adata, embedded, given, n_subtypes=n_subtypes, subtype_key=subtype_key, rng=rng)
    if n_back := (~usable_cells(cells.adata, [Subtyped.labels.name(key)]) & (found.codes >= 0)).sum():
        warn(
            f"{n_back:,} cells of dropped subtypes have a subtype again. To keep them out, mark them in "
            "`obs['artefact']` or remove them, and run `ph.tl.phemd`."
        )
    return cells.store(result, subtype_slots(cells.adata, found, subtype_key), keep=True)


def given_subtypes(adata: AnnData, n_subtypes: int | None, subtype_key: str | None) -> Labels | None:
    """Check the arguments, and read the user's labels if there are any."""
    check_count("n_subtypes", n_subtypes, optional=True)
    if subtype_key is None:
        return None
    if n_subtypes is not None:
        raise ValueError("`subtype_key` already sets the number of subtypes. Leave out `n_subtypes`.")
    given = labels(adata, subtype_key, "subtype_key", where=unmarked(adata))
    if len(given.names) > min(MAX_SUBTYPES, adata.n_obs // 2):
        raise ValueError(
            f"`obs[{subtype_key!r}]` has {len(given.names):,} different values, too many for subtypes (the limit is "
            f"{MAX_SUBTYPES:,}, and half the cells). Pass clusters or annotations as `subtype_key`."
        )
    return given


def add_subtypes(
    adata: AnnData,
    result: Embedded,
    given: Labels | None,
    *,
    n_subtypes: int | None,
    subtype_key: str | None,
    rng: int | np.random.Generator,
) -> tuple[Subtyped, Labels]:
    """Extend a result with subtypes, and return those of every cell."""
    found = given or only(_cluster(result.manifold, n_subtypes, np.random.default_rng(rng)), unmarked(adata))
    drawn = found.codes[result.manifold.drawn]
    return Subtyped(
        **result.carried(n_subtypes=len(found.names), subtype_key=subtype_key),
        subtypes=found.names,
        subtype_rows=first_rows(found.codes),
        drawn_subtypes=drawn,
        populations=populations(result.manifold.aligned().astype(np.float64), drawn, len(found.names)),
    ), found


def subtype_slots(adata: AnnData, found: Labels, subtype_key: str | None) -> dict[Slot, object]:
    """Return the subtype column, with the colours that the user's own labels have."""
    values: dict[Slot, object] = {Subtyped.labels: found.categorical()}
    if subtype_key is not None and (colors := label_colors(adata, subtype_key, found.names)) is not None:
        values[Subtyped.colors] = colors
    return values


def _cluster(manifold: Manifold, n_subtypes: int | None, rng: np.random.Generator) -> Labels:
    potential, seed = manifold.potential.astype(np.float64), seed_from(rng)
    if n_subtypes is None:
        found = automatic_subtypes(manifold.aligned(), seed)
    elif n_subtypes > (most := min(count_distinct(potential), MAX_SUBTYPES)):
        raise ValueError(f"`n_subtypes={n_subtypes}` is more than the drawn cells allow. Ask for at most {most:,}.")
    else:
        found = kmeans(potential, n_subtypes, 10, seed)[0]
    names = text_array([f"C-{number + 1}" for number in range(found.max() + 1)])
    return Labels(number_along_manifold(found, potential, manifold.coordinates)[manifold.nearest], names)
