"""Test each perturbation of a screen against its controls."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from scphemd._core.stats.contrasts import Contrast, common_depth, pooled_pvalues, rarefied_outcomes, stored_outcomes
from scphemd._core.stats.fdr import qvalues
from scphemd._core.stats.permanova import TermTest
from scphemd._core.stats.yields import median_pvalue
from scphemd._data import design
from scphemd._data.columns import Labels
from scphemd._data.design import as_list, matches
from scphemd._results import read_distances
from scphemd._utils import check_count, listed, warn

from .yields import cells_to_rarefy


def perturbation_test(
    specimens: AnnData,
    perturbation_key: str,
    *,
    control: str | float | Sequence[str | float],
    plate_key: str | None = None,
    pool: bool = True,
    n_permutations: int = 999,
    rarefy: bool = True,
    n_draws: int = 11,
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Test whether each perturbation changes the composition, by a PERMANOVA of its specimens against the controls.

    Parameters
    ----------
    {with_distances}
    perturbation_key
        The column of `obs` whose equal labels are replicates. Join drug and dose in one column to test each dose.
    control
        The label or labels of the controls.
    plate_key
        A column of plates or batches. Specimens are then compared, and permuted, only with their own plate's controls.
    pool
        Triplicates have too few permutations to survive a correction for many tests. So where a p-value is as low as
        its design allows, resolve it further with the permutations of similar perturbations that show no effect.
    {n_permutations}
    rarefy
        Where yields differ, bring each perturbation and its controls to one number of cells, so that a drug that only
        kills is not called. Bulk has no cells, and always uses the stored distances.
    {n_draws, rng}

    Returns
    -------
    A row for each perturbation, the most significant first: `n_replicates`, `n_controls`, `distance` (the mean stored
    EMD to controls on the same plate), `r2`, `pseudo_f`, `pvalue`, `qvalue` (Benjamini and Hochberg), `min_pvalue`
    (the smallest without pooling) and `rarefied_to`. A perturbation that cannot be tested has NaN, with a warning.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> first = np.array([50, 52, 48, 51, 49, 47, 80, 83, 78, 49, 53, 48])
    >>> specimens = ad.AnnData(np.column_stack([first, 100 - first]))
    >>> specimens.obs["drug"] = ["DMSO"] * 6 + ["active"] * 3 + ["inert"] * 3
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.perturbation_test(specimens, "drug", control="DMSO").query("qvalue < 0.05").index.tolist()
    ['active']
    """
    check_count("n_permutations", n_permutations)
    check_count("n_draws", n_draws)
    distances = read_distances(specimens)
    groups = design.grouping(specimens, perturbation_key, "perturbation_key")
    plates = design.grouping(specimens, plate_key, "plate_key")
    is_control = _controls(specimens.obs[perturbation_key], control)
    cells = cells_to_rarefy(specimens, rarefy)
    generator = np.random.default_rng(rng)

    with threadpool_limits(1):
        named = _contrasts(groups, plates, is_control, n_permutations, generator)
        contrasts = list(named.values())
        if cells is None:
            depths = np.zeros(len(contrasts), int)
            draws = [list(stored_outcomes(contrasts, distances))]
        else:
            n_cells = cells.totals
            depths = np.array([common_depth(n_cells[each.treated], n_cells[each.controls]) for each in contrasts])
            draws = [rarefied_outcomes(contrasts, depths, cells, generator) for _ in range(n_draws)]
    pvalues = [pooled_pvalues(contrasts, draw, depths) if pool else [each.pvalue for each in draw] for draw in draws]

    def distance(contrast: Contrast) -> float:
        same_plate = plates.codes[contrast.treated, None] == plates.codes[contrast.controls]
        return distances[np.ix_(contrast.treated, contrast.controls)][same_plate].mean()

    combined = np.array([median_pvalue(column) for column in np.array(pvalues).T])
    table = pd.DataFrame(
        {
            "n_replicates": [len(contrast.treated) for contrast in contrasts],
            "n_controls": [len(contrast.controls) for contrast in contrasts],
            "distance": [distance(contrast) for contrast in contrasts],
            "r2": np.median([[outcome.r2 for outcome in draw] for draw in draws], axis=0),
            "pseudo_f": np.median([[outcome.statistics[0] for outcome in draw] for draw in draws], axis=0),
            "pvalue": combined,
            "qvalue": qvalues(combined),
            "min_pvalue": [contrast.test.min_pvalue for contrast in contrasts],
            "rarefied_to": np.nan if cells is None else depths.astype(float),
        },
        index=list(named),
    ).reindex(pd.Index(groups.names[np.unique(groups.codes[~is_control])], name="perturbation"))
    table[["n_replicates", "n_controls"]] = table[["n_replicates", "n_controls"]].fillna(0).astype(int)
    return table.sort_values(["pvalue", "pseudo_f"], ascending=[True, False])


def _controls(values: pd.Series, control: object) -> np.ndarray:
    is_control = np.zeros(len(values), bool)
    for label in as_list(control):
        if not (rows := matches(values, label)).any():
            raise ValueError(
                f"The `control` {label!r} is not in `obs[{values.name!r}]`. Choose from: {listed(values.unique(), 20)}."
            )
        is_control |= rows
    if is_control.all() or not is_control.any():
        raise ValueError(f"`control` must name some of the labels in `obs[{values.name!r}]`, but not all.")
    return is_control


def _contrasts(
    groups: Labels, plates: Labels, is_control: np.ndarray, n_permutations: int, rng: np.random.Generator
) -> dict[str, Contrast]:
    controlled = np.isin(plates.codes, plates.codes[is_control])
    contrasts, untested = {}, []
    for code in np.unique(groups.codes[~is_control]):
        treated = np.flatnonzero((groups.codes == code) & controlled)
        controls = np.flatnonzero(is_control & np.isin(plates.codes, plates.codes[treated]))
        rows = np.concatenate([treated, controls])
        if len(rows) < len(np.unique(plates.codes[rows])) + 2:
            untested.append(groups.names[code])
            continue
        term = (~is_control[rows, None]).astype(float)
        test = TermTest(term, term[:, :0], plates.codes[rows], n_permutations, rng)
        contrasts[groups.names[code]] = Contrast(treated, controls, test)
    if not contrasts:
        raise ValueError(
            "No perturbation can be tested: each needs controls on its own plates, and three specimens with them. "
            "Add replicates, or drop `plate_key` if the plates are comparable."
        )
    if not controlled.all():
        warn(f"The plates {listed(plates.names[np.unique(plates.codes[~controlled])])} lack controls and are left out.")
    if untested:
        warn(f"The perturbations {listed(untested)} have too few replicates or controls, and are not tested.")
    return contrasts
