"""How well the views separate the labels of real cohorts, and how well those are predicted, true or shuffled."""

import warnings

import common
import numpy as np
import pandas as pd
import view_scores as real
from scipy.stats import spearmanr
from scores import COHORTS

import scphemd as ph

N_SHUFFLES, N_SUBSAMPLES = 40, 60


def show(rows, title, digits=2):
    table = pd.DataFrame(rows).rename_axis(title)
    print(common.markdown(table.assign(mean=table.mean(axis=1)), digits), end="\n\n", flush=True)


def separations(cohorts):
    rows = {
        name: {view: real.view_separation(cohorts[name], view, real.PAIRED_OR_CROSSED.get(name)) for view in real.VIEWS}
        for name in (*COHORTS, *real.STUDIES)
    }
    show(rows, "View", 3)
    show(
        {name: {"abundance": real.view_separation(cohorts[name], "abundance")} for name in real.COMPOSITIONS}, "View", 3
    )


def outcomes(cohorts):
    rows = {}
    for name in real.WITH_OUTCOMES:
        null = [real.outcome_score(real.shuffled(cohorts[name], seed), [seed]) for seed in range(_n_shuffles(name))]
        rows[name] = {"true labels": real.outcome_score(cohorts[name]), "shuffled labels": np.mean(null)}
    show(rows, "Outcome score", 3)
    show({name: {"true labels": real.outcome_score(cohorts[name])} for name in real.COMPOSITIONS}, "Outcome score", 3)


def _n_shuffles(name):
    return N_SHUFFLES // 4 if name == "kidney" else N_SHUFFLES


def summary(specimens, key="label", **arguments):
    return ph.tl.predict_outcome(specimens, key, n_folds=5, n_permutations=99, **arguments).iloc[0]


def verdicts(cohorts):
    rows = {}
    for name in (*real.WITH_OUTCOMES, "damond"):
        true = summary(cohorts[name])
        null = pd.DataFrame(
            [summary(real.shuffled(cohorts[name], seed), rng=seed) for seed in range(_n_shuffles(name))]
        )
        rows[name] = {
            "true labels: p": true["pvalue"],
            "true labels: lower limit": true["score_lower"],
            "shuffled: p ≤ 0.05": (null["pvalue"] <= 0.05).mean(),
            "shuffled: interval above 0": (null["score_lower"] > 0).mean(),
            "shuffled: score": null["score"].mean(),
        }
    show(rows, "Out of fold", 3)


def planted(kidney):
    """Cohorts of 60 drawn from 402 specimens, where the rest tell a model's true score."""
    rows = []
    for seed in range(N_SUBSAMPLES):
        rng = np.random.default_rng(seed)
        drawn, rest = np.split(rng.permutation(kidney.n_obs), [60])
        few, hazards = kidney[drawn].copy(), np.exp(1.5 * kidney.obs["label"].to_numpy()[drawn])
        table = ph.tl.predict_outcome(few, "label", new=kidney[rest], n_folds=5, n_permutations=199, rng=seed)
        truth, first = spearmanr(table["observed"], table["predicted"]).statistic, table.iloc[0]
        row = {
            "the interval covers the score on other specimens": first["score_lower"] <= truth <= first["score_upper"]
        }
        for name, rates in {"survival follows kidney function": hazards, "survival is random": hazards.mean()}.items():
            event, lost = rng.exponential(size=60) / rates, rng.exponential(size=60)
            few.obs = few.obs.assign(time=np.minimum(event, lost), event=event < lost)
            row[f"{name}: p ≤ 0.05"] = summary(few, "time", event_key="event")["pvalue"] <= 0.05
        few.obs["proxy"] = few.obs["label"] + rng.normal(size=60) / 2
        row["a covariate explains all that the cells do: p ≤ 0.05"] = (
            summary(few, "proxy", covariates="label")["pvalue"] <= 0.05
        )
        rows.append(row)
    print(common.markdown(pd.DataFrame(rows).mean().to_frame("Rate")), end="\n\n", flush=True)


def main():
    warnings.simplefilter("ignore", UserWarning)
    cohorts = {name: real.real_specimens(name) for name in (*COHORTS, *real.STUDIES, *real.COMPOSITIONS)}
    separations(cohorts)
    outcomes(cohorts)
    verdicts(cohorts)
    planted(cohorts["kidney"])


if __name__ == "__main__":
    main()
