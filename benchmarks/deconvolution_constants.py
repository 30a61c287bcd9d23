"""How the default deconvolution does on a set of mixtures that had no say in its constants.

For each set, the constants that are best on the other sets are taken from a grid, and scored on it alone. The fit's
constants must also reach the published accuracy on newman without labels, unless newman is the set left out.
"""

import warnings
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import markdown
from known_mixtures import learned_reference, read_bulk
from mixture_sets import COMPLETE, SETS, Mixtures, read_set
from sklearn.metrics import roc_auc_score

from scphemd._core.deconvolution import model, unknown
from scphemd._core.deconvolution.log_fit import Tuning
from scphemd.tl._deconvolve import markers

MIN_R_WITHOUT_LABELS = 0.835

deconvolve_block = model.deconvolve_block


def prepared(mixtures):
    """Return the model and the profiles that `tl.deconvolve` fits, so that the grid need not match genes again."""
    with patch.object(model, "deconvolve_block", wraps=deconvolve_block) as spy:
        mixtures.deconvolve()
    return spy.call_args.args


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
        for *tuning, stretch in product((1.5, 2.0, 3.0), (0.0, 0.03, 0.1), (0.0, 0.006, 0.012), (1.0, 4.0)):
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
                    yield {"constants": constants, "set": name, "loss": 2 * rmse - r, **scores}


def interval_scores(sets):
    inputs = {name: prepared(mixtures) for name, mixtures in sets.items()}
    for constants in product((0, 0.04, 0.08, 0.12), (0, 0.2, 0.4, 0.6)):
        with patch.multiple(model, MARKER_CORRELATION=constants[0], TYPE_BIAS=constants[1]):
            for name, mixtures in sets.items():
                found, truth = deconvolve_block(*inputs[name]), mixtures.truth.to_numpy()
                width = np.mean(found["upper"] - found["lower"])
                miss = np.maximum(found["lower"] - truth, truth - found["upper"]).clip(0)
                loss = width + 20 * miss.mean()  # the interval score at 90%
                yield {
                    "constants": constants,
                    "set": name,
                    "loss": loss,
                    "coverage": np.mean(miss < 1e-6),
                    "width": width,
                }


def unknown_scores(sets):
    inputs = {name: (prepared(sets[name]), prepared(sets[name].without_commonest())) for name in COMPLETE}
    for weight, name in product((0.0, 7.0, 14.0, 21.0), COMPLETE):
        with patch.object(unknown, "OUTLIER_WEIGHT", weight):
            whole, lacking = (deconvolve_block(*arguments)["unknown"] for arguments in inputs[name])
        for limit in (0.15, 0.2, 0.25, 0.3):
            rates = {"flagged, whole": np.mean(whole > limit), "flagged, lacking": np.mean(lacking > limit)}
            loss = 2 * rates["flagged, whole"] - rates["flagged, lacking"]
            yield {"constants": (weight, limit), "set": name, "loss": loss, **rates, "values": (whole, lacking)}


def left_out(scores):
    table = pd.DataFrame(scores).astype({"constants": str}).set_index(["set", "constants"])
    losses = eligible = table["loss"].unstack()
    if "without labels" in table:
        eligible = table.loc[table["without labels"] >= MIN_R_WITHOUT_LABELS, "loss"].unstack()
    print("Best on all sets:", eligible.mean().idxmin(), end="\n\n")
    chosen = [
        (name, (losses if name == "newman" else eligible).drop(name).mean().idxmin())
        for name in table.index.unique("set")
    ]
    return table.loc[chosen].drop(columns="loss").reset_index("constants")


def show(table):
    print(markdown(pd.concat([table, table.select_dtypes(float).mean().to_frame("mean").T]).fillna(""), 3), end="\n\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    sets = {name: read_set(name) for name in SETS}
    show(left_out(fraction_scores(sets)))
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
