"""The rule for "resistant": every drug's top dose rules out the loss of half of a subpopulation's cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.screen.changes import cells_lost
from scphemd._results.effects import Calls, Effects, read_calls

STATUSES = ("resistant", "depleted", "killed", "undetectable")
_LARGE_LOSS = 0.5  # of a subpopulation's cells


@dataclass(frozen=True)
class Verdicts:
    """Each subpopulation's `status`, the `top` dose of each drug, and drugs × subpopulations: what is `ruled_out`."""

    status: np.ndarray
    top: np.ndarray
    ruled_out: pd.DataFrame
    hidden: pd.DataFrame  # a large loss is neither ruled out nor shown


def verdicts(effects: AnnData) -> Verdicts:
    """Call each subpopulation killed, depleted, resistant or undetectable."""
    calls, obs = read_calls(effects), effects.obs
    series = obs.groupby(["perturbation", "perturbation_type", "dose_unit"], dropna=False, observed=True)
    top = ~(obs["dose"] < series["dose"].transform("max")).to_numpy()
    largest_loss = cells_lost((1 - calls.lower).clip(0), _shares_of_those_present(effects, calls))
    drugs = obs["perturbation"].to_numpy(dtype=object)[top]
    ruled_out = pd.DataFrame((calls.testable & (largest_loss < _LARGE_LOSS))[top]).groupby(drugs, sort=False).all()
    depleted = pd.DataFrame(calls.depleted[top]).groupby(drugs, sort=False).any()
    status = np.select(
        [calls.killed.any(axis=0), calls.depleted.any(axis=0), ruled_out.all().to_numpy()],
        ["killed", "depleted", "resistant"],
        "undetectable",
    )
    return Verdicts(status, top, ruled_out, ~ruled_out & ~depleted)


def _shares_of_those_present(effects: AnnData, calls: Calls) -> np.ndarray:
    """Return conditions × subpopulations: the share in the controls, if those that are seldom testable are absent.

    A subpopulation that may be alone then has a share of 1, which cannot fall however many of its cells die.
    """
    shares = np.asarray(effects.layers["control"])
    if Effects.signal_share.is_in(effects):
        cultures = np.asarray(Effects.culture.read(effects))[:, 0].astype(int)
        shares = np.asarray(Effects.signal_share.read(effects)).T[cultures]
    absent = shares[:, calls.testable.mean(axis=0) < 1 / 2].sum(axis=1, keepdims=True)
    return shares / (1 - absent - 1e-6).clip(1e-12)
