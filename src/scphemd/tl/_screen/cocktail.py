"""The smallest set of drugs that kills the most subpopulations."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.screen.cover import exact_cover, greedy_cover
from scphemd._results import read_effects, require_one_line, statuses
from scphemd._utils import check_choice, check_count, listed, warn


def cocktail(
    effects: AnnData,
    *,
    method: Literal["greedy", "exact"] = "greedy",
    max_consistency: float = -0.8,
    exclude: str | Collection[str] = (),
    spare: str | Collection[str] = (),
    max_dose: float | None = None,
    max_size: int | None = None,
) -> pd.DataFrame:
    """Choose drugs, each at one dose and time, that together kill as many subpopulations as possible.

    Each drug was measured alone, so interactions between drugs are not modelled.

    Parameters
    ----------
    effects
        The result of :func:`susceptibility`, for one cell line.
    method
        `"greedy"` is the paper: take the condition that kills most of what is left, at the lowest dose on a tie.
        `"exact"` finds the widest cover, with the fewest drugs, at the least sum of doses.
    max_consistency
        A kill counts only if the median susceptibility at this and all higher doses is at most this.
    exclude
        Drugs not to use.
    spare
        Subpopulations that must survive. No condition is used that takes one of them to the threshold, significantly
        or not.
    max_dose
        The highest dose, in µM if the screen has molar doses. Conditions in other units or with no dose are then not
        used; without this limit they come last on a tie.
    max_size
        The most drugs.

    Returns
    -------
    A row for each condition: its `perturbation`, `dose`, `dose_unit` and `time`; the subpopulations it `kills`, those
    it `adds` to the rows above, and those `remaining` after it; and `alternatives`, other drugs that could stand in
    for it. `attrs` sorts the subpopulations into `covered`, `resistant`, `undetectable`, `spared` and `unreached`
    (killable, but not within these limits).

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> counts = np.repeat([[500, 300, 200], [0, 300, 200], [500, 0, 200]], 3, axis=0)
    >>> wells = ad.AnnData(pd.DataFrame(counts, index=list("abcdefghi"), columns=["P-1", "P-2", "P-3"]))
    >>> wells.obs["perturbation"] = np.repeat(["DMSO", "x", "y"], 3)
    >>> table = ph.tl.cocktail(ph.tl.susceptibility(wells, control="DMSO"))
    >>> table["kills"].to_dict(), table.attrs["resistant"]
    ({'x': ['P-1'], 'y': ['P-2']}, ['P-3'])
    """
    threshold = read_effects(effects).threshold
    require_one_line(effects)
    check_choice("method", method, ("greedy", "exact"))
    check_count("max_size", max_size, optional=True)
    if not -1 <= max_consistency <= 1:
        raise ValueError(f"`max_consistency` must be from -1 to 1, such as -0.8 for -80%, not {max_consistency!r}.")
    obs, names = effects.obs, effects.var_names
    spared, doses = _named(names, spare, "spare"), _comparable_doses(obs)
    allowed = ~_named(pd.Index(obs["perturbation"]), exclude, "exclude") & (obs["dose"] != 0).to_numpy()
    allowed &= ~(np.asarray(effects.X)[:, spared] <= threshold + 1e-12).any(axis=1)
    if max_dose is not None:
        if not max_dose > 0 or np.isnan(doses).all():
            raise ValueError(f"`max_dose={max_dose!r}` needs a positive number, and a screen with doses.")
        allowed &= doses <= max_dose * (1 + 1e-9)
    consistent = np.asarray(effects.layers["killed"]) & (np.asarray(effects.layers["consistency"]) <= max_consistency)
    if len(apart := obs["perturbation"][consistent.any(axis=1) & np.isnan(doses) & obs["dose"].notna()].unique()):
        warn(f"The doses of {listed(apart)} are in another unit than the rest, so they count as higher than any.")
    order = np.lexsort((obs.index.to_numpy(dtype=str), obs["time"].to_numpy(), doses))
    rows = order[(allowed & consistent.any(axis=1))[order]]
    kills, drugs = consistent[rows], obs["perturbation"].to_numpy(dtype=object)[rows]

    if method == "greedy":
        chosen = greedy_cover(kills, drugs, max_size or len(names))
    else:
        costs = np.nan_to_num(doses[rows], nan=1 + 2 * np.fmax.reduce(doses, initial=0))
        chosen = exact_cover(kills, drugs, costs, max_size or len(names))

    table = obs.iloc[rows[chosen]][["perturbation", "dose", "dose_unit", "time"]]
    table = table.astype({"perturbation": object, "dose_unit": object}).assign(
        **_roles(kills, drugs, chosen, names, spared)
    )
    status = np.select([kills[chosen].any(axis=0), spared], ["covered", "spared"], statuses(effects))
    kinds = {name: name for name in ("covered", "resistant", "undetectable", "spared")} | {"unreached": "killable"}
    table.attrs = {name: names[status == kind].tolist() for name, kind in kinds.items()}
    if not chosen:
        warn(_why_empty(table.attrs, bool(consistent.any())))
    return table


def _named(names: pd.Index, wanted: str | Collection[str], argument: str) -> np.ndarray:
    wanted = [wanted] if isinstance(wanted, str) else [str(name) for name in wanted]
    if unknown := [name for name in wanted if name not in names]:
        raise KeyError(
            f"`{argument}` names {listed(unknown)}, which `effects` lacks. Choose from: {listed(names.unique())}."
        )
    return names.isin(wanted)


def _comparable_doses(obs: pd.DataFrame) -> np.ndarray:
    """Return the doses in µM or, if there are none, in the commonest unit; NaN for the rest."""
    units = obs["dose_unit"].astype(object).fillna("").where(obs["dose"].notna())
    usual = "µM" if (units == "µM").any() else next(iter(units.mode()), "")
    return obs["dose"].where(units == usual).to_numpy(dtype=float)


def _roles(
    kills: np.ndarray, drugs: np.ndarray, chosen: list[int], names: pd.Index, spared: np.ndarray
) -> dict[str, list[list[str]]]:
    roles: dict[str, list[list[str]]] = {"kills": [], "adds": [], "remaining": [], "alternatives": []}
    covered, unused = np.zeros(len(names), bool), ~pd.Index(drugs).isin(drugs[chosen])
    for row in chosen:
        roles["kills"].append(names[kills[row]].tolist())
        roles["adds"].append(names[kills[row] & ~covered].tolist())
        covered |= kills[row]
        roles["remaining"].append(names[~covered & ~spared].tolist())
        alone = kills[row] & (kills[chosen].sum(axis=0) == 1)
        needed = alone if alone.any() else kills[row]  # later picks can make a greedy one redundant
        roles["alternatives"].append(pd.unique(drugs[unused & kills[:, needed].all(axis=1)]).tolist())
    return roles


def _why_empty(groups: dict, any_consistent: bool) -> str:
    if any_consistent:
        return (
            "The cocktail is empty: `exclude`, `spare` or `max_dose` rule out every condition that kills. Loosen them."
        )
    if groups["unreached"]:
        return f"The cocktail is empty: the kills of {listed(groups['unreached'])} do not hold at higher doses."
    return (
        f"The cocktail is empty: no condition kills a subpopulation. Resistant: {listed(groups['resistant'])}. "
        f"Too rare or too noisy to tell: {listed(groups['undetectable'])}."
    )
