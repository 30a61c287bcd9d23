"""Time nu-SVR deconvolution beside a plain loop over scikit-learn's NuSVR, and print a Markdown table.

Times are per profile, for all three nu, once compiled. The loop is slow, so it runs on the first few profiles only, at
its default tolerance; differences are from those. Set ``NUMBA_NUM_THREADS`` to choose the number of threads.
"""

from time import perf_counter, process_time

import numba
import numpy as np
import pandas as pd
from common import markdown
from sklearn.svm import NuSVR

from scphemd._core.common.blocks import map_blocks, row_blocks
from scphemd._core.deconvolution.nusvr import NUS, fit_nusvr

GENES_AND_TYPES = [(200, 10), (978, 10), (2000, 10), (2000, 30)]
PROFILES = 512
LOOPED_PROFILES = 3
BLOCK = 32


def mixtures(n_genes, n_types):
    rng = np.random.default_rng(0)
    signature = np.exp(rng.normal(3, 1, (n_genes, 1)) + rng.normal(0, 1, (n_genes, n_types)))
    profiles = rng.dirichlet(np.ones(n_types), PROFILES) @ signature.T
    return signature, profiles * rng.lognormal(0, 0.4, profiles.shape)


def ours(signature, profiles):
    blocks = row_blocks(len(profiles), BLOCK)
    return np.vstack(list(map_blocks(lambda rows: fit_nusvr(signature, profiles[rows]).weights, blocks, "nu-SVR")))


def loop(signature, profiles):
    features = (signature - signature.mean()) / signature.std(ddof=1)
    best = []
    for profile in profiles:
        target = (profile - profile.mean()) / profile.std(ddof=1)
        weights = np.array([NuSVR(kernel="linear", nu=nu).fit(features, target).coef_[0].clip(0) for nu in NUS])
        fractions = weights / weights.sum(axis=1, keepdims=True)
        best.append(fractions[np.square(fractions @ features.T - target).sum(axis=1).argmin()])
    return np.array(best)


def timed(method, signature, profiles):
    """Return the fractions, then wall and CPU milliseconds per profile."""
    wall, cpu = perf_counter(), process_time()
    fractions = method(signature, profiles)
    return fractions, 1000 * (perf_counter() - wall) / len(profiles), 1000 * (process_time() - cpu) / len(profiles)


def main():
    ours(*mixtures(20, 2))
    rows = {}
    for n_genes, n_types in GENES_AND_TYPES:
        signature, profiles = mixtures(n_genes, n_types)
        fractions, wall, cpu = timed(ours, signature, profiles)
        expected, loop_wall, loop_cpu = timed(loop, signature, profiles[:LOOPED_PROFILES])
        rows[f"{n_genes} x {n_types}"] = {
            "scphemd (ms)": wall,
            "scphemd CPU (ms)": cpu,
            "NuSVR (ms)": round(loop_wall),
            "NuSVR CPU (ms)": round(loop_cpu),
            "speed-up": round(loop_wall / wall),
            "CPU speed-up": round(loop_cpu / cpu),
            "largest difference": f"{np.abs(fractions[:LOOPED_PROFILES] - expected).max():.1e}",
        }
    print(f"{numba.config.NUMBA_NUM_THREADS} threads\n")
    print(markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("genes x types")))


if __name__ == "__main__":
    main()
