"""How much of real batch effects is removed, and how much else."""

import anndata as ad
import numpy as np
import pandas as pd
from scores import DATA

import scphemd as ph


def volunteers(data=DATA):
    folder = data / "fcs" / "cytof_batches"
    cells = ph.io.read_fcs(folder, metadata=folder / "metadata.csv")
    ph.pp.arcsinh(cells)
    return cells[:, cells.var["analysed"]].copy()


def without_batches(cells, rng=0):
    """Deal each volunteer's cells to the batches at random."""
    cells, generator = cells.copy(), np.random.default_rng(rng)
    for rows in cells.obs.groupby("donor", observed=True).indices.values():
        cells.X[rows] = cells.X[generator.permutation(rows)]
    return cells


def normalization(cells, reference, rng=0):
    """Return distances beyond the noise floor before and after, from one fit of both."""
    after = ph.pp.normalize_batches(cells, "batch", {"donor": reference}, rng=rng, copy=True).layers["normalized"]
    both = ad.concat(
        {"before": cells, "after": ad.AnnData(after, cells.obs, cells.var)}, label="stage", index_unique="-"
    )
    both.obs["tube"] = both.obs["specimen"].astype(str) + both.obs["stage"].astype(str)
    ph.tl.phemd(both, "tube", rng=rng)
    tubes = ph.get.specimens(both)
    ph.tl.sampling_noise(tubes)
    beyond, scores = tubes.obsp["emd"] - tubes.obsp["noise_floor"], {}
    for stage in ("before", "after"):
        used, other = (
            np.flatnonzero((tubes.obs["stage"] == stage) & ((tubes.obs["donor"] == reference) == is_used))
            for is_used in (True, False)
        )
        scores[f"between batches, {stage}"] = beyond[np.ix_(other, other)][np.triu_indices(len(other), 1)].mean()
        scores[f"between volunteers, {stage}"] = beyond[used, other].mean()
    return pd.Series({**scores, "change of a value": np.sqrt(((after - cells.X) ** 2).mean())}).sort_index()


def _specimens(cells, rng, **arguments):
    return ph.get.specimens(ph.tl.phemd(cells, "specimen", rng=rng, copy=True, **arguments))


def placement(projected, reference, joint):
    """Score new specimens by their nearest's label, and their distances against those of a fit of all together."""
    wanted = pd.DataFrame(joint.obsp["emd"], joint.obs_names, joint.obs_names)
    # Each fit has its own unit, which the distances among the reference's specimens give.
    unit = wanted.loc[reference.obs_names, reference.obs_names].to_numpy().mean() / reference.obsp["emd"].mean()
    found, wanted = (
        unit * projected.obsm["reference_emd"],
        wanted.loc[projected.obs_names, reference.obs_names].to_numpy(),
    )
    nearest = reference.obs["label"][projected.obs["nearest_specimen"]].to_numpy()
    return {
        "nearest has own label": f"{(nearest == projected.obs['label'].to_numpy()).sum()} of {projected.n_obs}",
        "error of distances": np.abs(found - wanted).mean() / wanted.mean(),
        "correlation": np.corrcoef(found.ravel(), wanted.ravel())[0, 1],
        "novelty": projected.obs["novelty"].mean(),
        "in doubt": int((projected.obs.get("batch_doubt", pd.Series()) != "").sum()),
    }


def new_batches(data=DATA, rng=0, fit=_specimens):
    """Project each batch of wnv onto the other, whole and in part; and halves of a batch, which have no shift."""
    cells = ad.read_h5ad(data / "cohorts" / "wnv.h5ad")
    joint, rows = fit(cells, rng, batch_key="batch"), {}
    for old, name in ("AB", "BA"):
        reference, new = fit(cells[cells.obs["batch"] == old], rng), cells[cells.obs["batch"] == name]
        infected, by_batch = new[new.obs["label"] == "Virus"], {"batch_key": "batch"}
        own = cells[cells.obs["batch"] == old].copy()
        own.obs["batch"] = "again"
        cases = {
            "not corrected": (new, {}),
            "corrected": (new, by_batch),
            "through the mock specimens": (new, {**by_batch, "control": {"label": "Mock"}}),
            "infected only": (infected, by_batch),
            "no batch effect": (own, by_batch),
            "no batch effect, infected only": (own[own.obs["label"] == "Virus"], by_batch),
        }
        for case, (part, arguments) in cases.items():
            truth = reference if case.startswith("no batch") else joint
            rows[f"{name} onto {old}, {case}"] = placement(
                ph.tl.project(part, reference, **arguments), reference, truth
            )
    return pd.DataFrame(rows).T


def next_month(cells, batch, rng=0):
    """Return volunteer 2's distance from itself and from volunteer 1, with one batch projected onto the other two."""
    control, rows = {"donor": "volunteer1"}, {}
    old, new = (
        ph.pp.normalize_batches(cells[part].copy(), "batch", control, copy=True)
        for part in (cells.obs["batch"] != batch, cells.obs["batch"] == batch)
    )
    reference, plain = _specimens(old, rng, layer="normalized"), new.copy()
    unaware = reference.copy()  # with no record of a normalisation on either side, nothing is corrected
    del plain.uns["normalized"], unaware.uns["reference"]["representation"]["normalization"]
    for case, pair in {"not corrected": (plain, unaware), "through volunteer 1": (new, reference)}.items():
        projected = ph.tl.project(*pair)
        distances = projected.obsm["reference_emd"][projected.obs["donor"] == "volunteer2"][0]
        rows[case] = pd.Series(distances).groupby(reference.obs["donor"].to_numpy()).mean()
    return pd.DataFrame(rows).T
