"""Test whether specimens differ with their metadata."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from scphemd._core.stats.permanova import Outcome, TermTest, basis, gower, indicators
from scphemd._core.stats.yields import median_pvalue
from scphemd._core.transport.emd import pairwise_emd
from scphemd._data import design
from scphemd._results import read_distances
from scphemd._utils import check_count, listed

from .yields import cells_to_rarefy, lowest_yields


def permanova(
    specimens: AnnData,
    key: str | Sequence[str],
    *,
    covariates: str | Sequence[str] | None = None,
    strata: str | None = None,
    n_permutations: int = 999,
    rarefy: bool = True,
    n_draws: int = 11,
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Test whether composition depends on a column of `obs`, with specimens as the unit (PERMANOVA; Anderson 2001).

    Each term is adjusted for all others and for the strata, so their order does not matter. Its p-value comes from
    permuting the residuals of the model without it (Freedman and Lane 1983).

    Parameters
    ----------
    {with_distances}
    key
        The column or columns to test. Numbers are a linear trend; make them categorical to compare their levels.
    covariates
        Columns to adjust for. They get rows of their own.
    strata
        A column such as donor or plate. Specimens are compared, and permuted, only within its groups.
    {n_permutations}
    rarefy
        Where yields differ, draw from each specimen as many cells as the smallest of its stratum has, since few cells
        would otherwise pass for a difference. Bulk has no cells, and always uses the stored distances.
    {n_draws, rng}

    Returns
    -------
    A row for each term: `df`, `df_residual`, `r2`, `pseudo_f`, `pvalue`, the smallest attainable `min_pvalue`,
    `n_permutations` and whether they are `exact`; `dispersion_f` and `dispersion_pvalue`, which test for a difference
    in spread and are NaN with a group of fewer than three; and `rarefied_to`, the lowest depth, or NaN.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[90, 10], [80, 20], [70, 30], [60, 40], [45, 55], [42, 58]]))
    >>> specimens.obs["treated"], specimens.obs["donor"] = [False] * 3 + [True] * 3, list("abcabc")
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> table = ph.tl.permanova(specimens, "treated", strata="donor")
    >>> table[["pvalue", "min_pvalue"]].to_numpy().tolist()
    [[0.25, 0.25]]
    """
    check_count("n_permutations", n_permutations)
    check_count("n_draws", n_draws)
    distances = read_distances(specimens)
    terms = _terms(specimens, key, covariates)
    blocks = design.grouping(specimens, strata, "strata").codes
    _check_design(terms, blocks, strata)
    if not distances.any():
        raise ValueError("All specimens have the same composition, so there is nothing to test. Check `.X`.")
    cells = cells_to_rarefy(specimens, rarefy, blocks)
    depths = None if cells is None else lowest_yields(cells.totals, blocks, specimens.obs_names)
    generator = np.random.default_rng(rng)

    def matrices() -> Iterator[np.ndarray]:
        if cells is None or depths is None:
            yield distances
        else:
            yield from (pairwise_emd(cells.draw(slice(None), depths, generator), cells.ground) for _ in range(n_draws))

    with threadpool_limits(1):
        tests = {name: TermTest(terms[name], _others(terms, name), blocks, n_permutations, generator) for name in terms}
        location: dict[str, list[Outcome]] = {name: [] for name in terms}
        dispersion: dict[str, list[Outcome]] = {name: [] for name in terms}
        for products in map(gower, matrices()):
            for name, test in tests.items():
                location[name].append(test.location(products))
                if terms[name].shape[1] == 1 or terms[name].sum(axis=0).min() >= 3:
                    dispersion[name].append(test.dispersion(products))
    table = pd.DataFrame([_row(tests[name], location[name], dispersion[name]) for name in terms])
    table["rarefied_to"] = np.nan if depths is None else float(depths.min())
    return table.set_axis(pd.Index(list(terms), name="term"))


def _terms(
    specimens: AnnData, key: str | Sequence[str], covariates: str | Sequence[str] | None
) -> dict[str, np.ndarray]:
    terms = {}
    for argument, given in [("key", key), ("covariates", [] if covariates is None else covariates)]:
        for name in given if pd.api.types.is_list_like(given) else [str(given)]:
            columns = design.term(specimens, name, argument)
            if name in terms:
                raise ValueError(f"{name!r} is named twice in `key` and `covariates`. Name it once.")
            terms[name] = columns
        if not terms:
            raise ValueError("`key` is empty. Name a column of `.obs`.")
    return terms


def _others(terms: dict[str, np.ndarray], name: str) -> np.ndarray:
    return np.hstack([terms[name][:, :0], *(columns for other, columns in terms.items() if other != name)])


def _check_design(terms: dict[str, np.ndarray], blocks: np.ndarray, strata: str | None) -> None:
    between = basis(indicators(blocks))

    def is_explained(name: str, by: np.ndarray) -> bool:
        return not basis(terms[name], between, basis(by, between)).shape[1]

    for name, columns in terms.items():
        if is_explained(name, columns[:, :0]):
            raise ValueError(
                f"{name!r} is confounded with `strata={strata!r}`: it never varies within a stratum. As a covariate "
                "it can be left out; to test it, keep or pool one specimen for each stratum and drop `strata`."
            )
    for name in terms:
        if is_explained(name, _others(terms, name)):
            others = [other for other in terms if other != name]
            culprits = [other for other in others if is_explained(name, terms[other])] or others
            raise ValueError(
                f"{name!r} is confounded with {listed(culprits)}, so their effects cannot be told apart. "
                "Leave one of them out."
            )
    if between.shape[1] + basis(np.hstack(list(terms.values())), between).shape[1] >= len(blocks):
        raise ValueError(
            f"{len(blocks)} specimens are too few to test {listed(terms)}: no replicates are left to measure the "
            "variation. Add specimens, or use fewer terms, levels or strata."
        )


def _row(test: TermTest, location: list[Outcome], dispersion: list[Outcome]) -> dict[str, object]:
    return {
        "df": test.df,
        "df_residual": test.df_residual,
        "r2": np.median([outcome.r2 for outcome in location]),
        "pseudo_f": np.median([outcome.statistics[0] for outcome in location]),
        "pvalue": median_pvalue([outcome.pvalue for outcome in location]),
        "min_pvalue": test.min_pvalue,
        "n_permutations": test.n_arrangements - (not test.exact),
        "exact": test.exact,
        "dispersion_f": np.median([outcome.statistics[0] for outcome in dispersion]) if dispersion else np.nan,
        "dispersion_pvalue": median_pvalue([outcome.pvalue for outcome in dispersion]) if dispersion else np.nan,
    }
