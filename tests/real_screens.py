"""Screens of known truth, mixed from real L1000 wells of five cell lines and real responses to drugs."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from scores import DATA

import scphemd as ph

CULTURE = {"MCF7": 0.35, "A375": 0.25, "VCAP": 0.2, "HT29": 0.12, "PC3": 0.08}
PLATES = {"A375": "LJP005_A375_24H_X1_n377x978.gct", "MCF7": "MUC.CP007_MCF7_24H_X1_QNORM_n192x500.gct"}
POTENCIES = {0.04: 0, 0.12: 0.2, 0.37: 0.6, 1.11: 0.9, 3.33: 1, 10: 1}


@cache
def table(name, data=DATA):
    return pd.read_csv(data / name, sep="\t", index_col=0)


def mixed_screen(
    seed, culture=CULTURE, *, responses=None, survivals=(0, 0.5), both=0, series=False, n_each=4, data=DATA
):
    """Return wells × genes, the reference, and drugs × lines: the share of each line that survives.

    Each line has `n_each` drugs for each of the `survivals`, which also get `both` times a response. Twenty drugs do
    nothing, and forty only multiply the genes by one of the `responses`, genes × natural-log ratios. Each is in three
    wells, or as a `series` in one well of each of six doses.
    """
    rng, lines = np.random.default_rng(seed), list(culture)
    responses = table("l1000/responses.tsv.gz", data) if responses is None else responses
    wells, line_of = table("l1000/wells.tsv.gz", data).loc[responses.index], table("l1000/wells_info.tsv", data)["line"]
    drugs = {
        f"{line} to {left} #{number}": np.where(np.array(lines) == line, left, 1.0)
        for line in lines
        for left in survivals
        for number in range(n_each)
    }
    strengths = np.repeat([both, 0, 1], [len(drugs), 20, 40])
    for kind, count in (("inert", 20), ("state", 40)):
        drugs |= {f"{kind} #{number}": np.ones(len(lines)) for number in range(count)}
    truth = pd.DataFrame(drugs, lines).T
    truth.attrs["culture"] = pd.Series(culture).div(sum(culture.values())).to_dict()
    states = strengths[:, None] * responses.to_numpy().T[rng.integers(responses.shape[1], size=len(truth))]

    potencies = list(POTENCIES.values()) if series else [1] * 3
    rows = np.r_[np.full(24, -1), np.repeat(np.arange(len(truth)), len(potencies))]
    potency = np.r_[np.zeros(24), np.tile(potencies, len(truth))][:, None]
    sizes = (1 - potency * (1 - truth.to_numpy()[rows])) * list(culture.values())
    sizes *= rng.lognormal(0, 0.1, sizes.shape)
    sizes /= sizes.sum(axis=1, keepdims=True)
    profiles = sum(
        size[:, None] * rng.choice(wells.loc[:, line_of == line].to_numpy().T, len(rows))
        for line, size in zip(lines, sizes.T, strict=True)
    )
    profiles *= np.exp(potency * states[rows])
    obs = pd.DataFrame({"perturbation": np.array([*truth.index, "DMSO"])[rows]}).rename(index=str)
    obs["perturbation_type"] = np.where(rows < 0, "ctl_vehicle", "trt_cp")
    if series:
        obs["dose"] = np.r_[np.full(24, np.nan), np.tile(list(POTENCIES), len(truth))]
    bulk = ad.AnnData(profiles, obs=obs, var=pd.DataFrame(index=wells.index))
    return bulk, table("l1000/reference.tsv", data).loc[wells.index, lines], truth


def tally(effects, truth):
    """Return each score as a count and what it is out of, so that seeds can be added up. A series has its top dose."""
    effects = effects[~(effects.obs["dose"] < max(POTENCIES))]
    culture = np.array([truth.attrs["culture"][line] for line in effects.var_names])
    truth = truth.loc[effects.obs["perturbation"], effects.var_names].to_numpy()
    depleted, killed = effects.layers["depleted"], effects.layers["killed"]
    state, gone = effects.obs_names.str.startswith("state"), truth == 0
    halved = (truth > 0) & (truth < 1)
    with np.errstate(divide="ignore"):
        fold = np.log2(truth / (truth * culture).sum(axis=1, keepdims=True))
    covered = (effects.layers["log2_fold_lower"] <= fold) & (fold <= effects.layers["log2_fold_upper"])
    scores = {
        "lost, depleted": depleted[gone],
        "halved, depleted": depleted[halved],
        "false depleted": (truth == 1)[depleted],
        "lost, killed": killed[gone],
        "halved, killed": killed[halved],
        "false killed": ~gone[killed],
        "state-only called": depleted[state].any(axis=1),
        "state-only marked": effects.obs["poor_fit"][state],
        "others marked": effects.obs["poor_fit"][~state],
        "entropy, lost": (effects.obs["entropy_qvalue"] <= 0.05)[gone.any(axis=1)],
        "entropy, state-only": (effects.obs["entropy_qvalue"] <= 0.05)[state],
        "resistant": ph.get.resistance(effects)["status"] == "resistant",
        "covered, lost": covered[gone],
        "covered, halved": covered[halved],
        "covered, rest": covered[truth == 1],
    }
    return pd.DataFrame({name: [np.sum(values), len(values)] for name, values in scores.items()}, ["count", "of"])


def rates(screens):
    """Run the default analysis on some results of `mixed_screen`, and pool their scores."""
    total = sum(
        tally(ph.tl.susceptibility(ph.tl.deconvolve(bulk, reference)), truth) for bulk, reference, truth in screens
    )
    return total.loc["count"] / total.loc["of"].clip(lower=1)


def hidden_status(seed, line, data=DATA):
    """Return the status of a line whose only killer comes with a strong response, among clean killers of the others."""
    (bulk, reference, _), (responding, _, _) = (
        mixed_screen(seed, survivals=(0,), both=both, data=data) for both in (0, 1)
    )
    drugs = bulk.obs["perturbation"]
    killer = (drugs == f"{line} to 0 #0").to_numpy()
    bulk.X[killer] = responding.X[killer]
    wells = ph.tl.deconvolve(bulk[killer | ~drugs.str.match(f"state|{line}")], reference)
    return ph.get.resistance(ph.tl.susceptibility(wells)).loc[line, ["status", "n_hidden"]]


def class_rates(seed, n_members, *, alike, data=DATA):
    """Score drugs that all remove one line, among responding drugs. If `alike`, they share half a response."""
    rng, line = np.random.default_rng(seed), list(CULTURE)[seed % len(CULTURE)]
    responses = table("l1000/responses.tsv.gz", data).to_numpy().T
    bulk, reference, _ = mixed_screen(seed, survivals=(0,), n_each=n_members, data=data)
    bulk = bulk[bulk.obs["perturbation"].str.match(f"DMSO|state|{line}")].copy()
    shared = responses[rng.integers(len(responses))]
    for drug in (members := [drug for drug in bulk.obs["perturbation"].unique() if drug.startswith(line)]):
        own = responses[rng.integers(len(responses))]
        bulk.X[(bulk.obs["perturbation"] == drug).to_numpy()] *= np.exp((shared + own) / np.sqrt(2) if alike else own)
    effects = ph.tl.susceptibility(ph.tl.deconvolve(bulk, reference))
    ruled_out = effects[members, line].layers["log2_fold_lower"] > -1
    return {"depleted": effects[members, line].layers["depleted"].mean(), "wrongly ruled out": ruled_out.mean()}


def pure_culture(data=DATA):
    """Return the effects of real drugs on SKBR3, read as a mix of six other lines, among them its sister AU565."""
    cells = ad.read_h5ad(data / "references" / "breast_lines.h5ad")
    means = cells.to_df().groupby(cells.obs["line"], observed=True).mean().T
    means = means.groupby(cells.var["symbol"].astype(str)).sum()
    lines = ["AU565", "MCF7", "T47D", "BT474", "HCC1954", "MDAMB468"]
    return ph.tl.susceptibility(ph.tl.deconvolve(ad.read_h5ad(data / "l1000" / "skbr3.h5ad"), means[lines]))


def real_plate(line, data=DATA):
    """Return a whole plate of one cell line, with one well a dose, on the genes of the real wells."""
    plate = ph.io.read_gct(data / "gct" / PLATES[line])
    symbols = table("l1000/landmarks.tsv", data).reset_index().set_index("probe")["symbol"]
    logs = plate.to_df().rename(columns=symbols)
    names = {"pert_iname": "perturbation", "pert_type": "perturbation_type", "pert_dose": "dose"}
    wells = ad.AnnData(2 ** logs.loc[:, logs.columns.isin(table("l1000/wells.tsv.gz", data).index)])
    wells.obs = plate.obs[list(names)].rename(columns=names)
    return wells[wells.obs["perturbation_type"].isin(["trt_cp", "ctl_vehicle"])].copy()


def plate_responses(line, data=DATA):
    """Return genes × drug wells of a real plate: natural-log ratios to its DMSO, the strongest last."""
    wells = real_plate(line, data)
    logs, treated = np.log(wells.to_df()), wells.obs["perturbation_type"] == "trt_cp"
    ratios = logs[treated] - logs[~treated].median()
    return ratios.loc[ratios.std(axis=1).sort_values().index].T
