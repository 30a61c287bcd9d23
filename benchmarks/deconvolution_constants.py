"""How the default deconvolution does on a set of mixtures that had no say in its constants.

For each set, the constants that are best on the other sets are taken from a grid, and scored on it alone. The fit's
constants must also reach the published accuracy on newman without labels, unless newman is the set left out. Those of
the intervals must cover 80% in each of the other sets. Those of the flag must pass 90% of L1000's wells of pure lines.
"""

import warnings
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import markdown
from known_mixtures import learned_reference, read_bulk
from mixture_sets import COMPLETE, SETS, Mixtures, l1000_wells, read_set
from sklearn.metrics import roc_auc_score

from scphemd._core.deconvolution import model, unknown
from scphemd._core.deconvolution.log_fit import Tuning
from scphemd.tl._deconvolve import markers

MIN_R_WITHOUT_LABELS = 0.835
MIN_COVERAGE = 0.8
MAX_FLAGGED_WELLS = 0.1
# A stronger `dropout` gains little here, and loses on mixtures of L1000 wells.
TUNINGS = Tuning(loss_scale=(1.5, 2.0, 3.0), leak=(0.0, 0.03, 0.1), prior=(0.0, 0.006, 0.012), dropout=(0.0, 0.5, 1.0))

deconvolve_block = model.deconvolve_block


def prepared(mixtures):
    """Return the model and the profiles that `tl.deconvolve` fits, so that the grid need not match genes again."""
    with patch.object(model, "deconvolve_block", wraps=deconvolve_block) as spy:
        mixtures.deconvolve()
    return spy.call_args.args[0], np.vstack([call.args[1] for call in spy.call_args_list])


def learned_sets():
    """Yield newman with each of three learned references, and the matrix that sums its subpopulations into types."""
    bulk, truth = read_bulk("newman")
    for seed in range(3):
        cells, majority = learned_reference(rng=seed)
        yield Mixtures(bulk, truth, cells), pd.get_dummies(majority)[truth.columns].to_numpy(float)


def pooled_r(found, truth):
    return np.corrcoef(*((part / part.sum(axis=1, keepdims=True)).ravel() for part in (found, truth)))[0, 1]


def fraction_scores(sets):
    learned = list(learned_sets())
    for n_markers, quantile in product((60, 90, 140), (0.3, 0.6)):
        with patch.multiple(markers, N_SPECIFIC=n_markers, RIVAL_QUANTILE=quantile):
            inputs = {name: prepared(mixtures) for name, mixtures in sets.items()}
            unlabelled = [(prepared(mixtures), sums, mixtures.truth.to_numpy()) for mixtures, sums in learned]
        for *tuning, stretch in product(*TUNINGS, (1.0, 4.0)):
            with patch.multiple(model, TUNING=Tuning(*tuning), MAX_STRETCH=stretch):
                r_without_labels = np.mean(
                    [pooled_r(deconvolve_block(*own)["fractions"] @ sums, truth) for own, sums, truth in unlabelled]
                )
                for name, mixtures in sets.items():
                    truth, found = mixtures.truth.to_numpy(), deconvolve_block(*inputs[name])["fractions"]
                    pairs = [pair for pair in zip(truth.T, found.T, strict=True) if np.ptp(pair[0])]
                    r = np.mean([np.corrcoef(true, own)[0, 1] if np.ptp(own) else 0 for true, own in pairs])
                    rmse = np.sqrt(np.mean((found - truth) ** 2))
                    constants = (n_markers, quantile, *tuning, stretch)
                    scores = {"per-type r": r, "RMSE": rmse, "without labels": r_without_labels}
                    allowed = name == "newman" or r_without_labels >= MIN_R_WITHOUT_LABELS
                    yield {"constants": constants, "set": name, "loss": 2 * rmse - r, "allowed": allowed, **scores}


def interval_scores(sets):
    inputs = {name: prepared(mixtures) for name, mixtures in sets.items()}
    for constants in product((0, 0.04, 0.08, 0.12), (0, 0.2, 0.4, 0.6)):
        rows = []
        with patch.multiple(model, MARKER_CORRELATION=constants[0], TYPE_BIAS=constants[1]):
            for name, mixtures in sets.items():
                found, truth = deconvolve_block(*inputs[name]), mixtures.truth.to_numpy()
                width = np.mean(found["upper"] - found["lower"])
                miss = np.maximum(found["lower"] - truth, truth - found["upper"]).clip(0)
                loss = width + 20 * miss.mean()  # the interval score at 90%
                scores = {"coverage": np.mean(miss < 1e-6), "width": width}
                rows.append({"constants": constants, "set": name, "loss": loss, **scores})
        failing = {row["set"] for row in rows if row["coverage"] < MIN_COVERAGE}
        yield from ({**row, "allowed": failing <= {row["set"]}} for row in rows)


def unknown_scores(sets):
    inputs = {name: (prepared(sets[name]), prepared(sets[name].without_commonest())) for name in COMPLETE}
    pure = prepared(l1000_wells())
    for weight, name in product((0.0, 7.0, 14.0, 21.0), COMPLETE):
        with patch.object(unknown, "OUTLIER_WEIGHT", weight):
            whole, lacking, wells = (deconvolve_block(*arguments)["unknown"] for arguments in (*inputs[name], pure))
        for limit in (0.15, 0.2, 0.25, 0.3):
            rates = {"flagged, whole": np.mean(whole > limit), "flagged, lacking": np.mean(lacking > limit)}
            loss, flagged = 2 * rates["flagged, whole"] - rates["flagged, lacking"], np.mean(wells > limit)
            row = {"constants": (weight, limit), "set": name, "loss": loss, "allowed": flagged <= MAX_FLAGGED_WELLS}
            yield {**row, **rates, "values": (whole, lacking)}


def best(rows, allowed, *, one_by_one):
    """Return the `allowed` constants of least loss, judged as a whole or each by its mean over all the others."""
    losses = rows.groupby("constants")["loss"].mean()
    if one_by_one:
        losses = sum(losses.groupby(list(values)).transform("mean") for values in zip(*losses.index, strict=True))
    return losses[losses.index.isin(set(allowed))].idxmin()


def left_out(scores, *, one_by_one=False):
    table, chosen = pd.DataFrame(scores), []
    always = table.groupby("constants")["allowed"].all()
    print("Best on all sets:", best(table, always.index[always], one_by_one=one_by_one), end="\n\n")
    for _, own in table.groupby("set", sort=False):
        constants = best(table.drop(own.index), own.loc[own["allowed"], "constants"], one_by_one=one_by_one)
        chosen.append(own[own["constants"] == constants])
    return pd.concat(chosen).set_index("set").drop(columns=["loss", "allowed"]).astype({"constants": str})


def show(table):
    print(markdown(pd.concat([table, table.select_dtypes(float).mean().to_frame("mean").T]).fillna(""), 3), end="\n\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    sets = {name: read_set(name) for name in SETS}
    fits = list(fraction_scores(sets))
    for one_by_one in (False, True):
        show(left_out(fits, one_by_one=one_by_one))
    show(left_out(interval_scores(sets)))
    flags = left_out(unknown_scores(sets))
    samples = [
        (is_lacking, value, 1 / len(values))
        for pair in flags.pop("values")
        for is_lacking, values in enumerate(pair)
        for value in values
    ]
    labels, values, weights = zip(*samples, strict=True)
    show(flags)
    print(f"AUC: {roc_auc_score(labels, values, sample_weight=weights):.3f}")
