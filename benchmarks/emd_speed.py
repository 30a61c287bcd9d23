"""Time all-pairs EMD beside a plain loop over ``ot.emd2``, and print a Markdown table.

The loop would take minutes, so it is timed on a random sample of the pairs and scaled up; errors are from that sample.
Our time is for the whole call, once compiled. Set ``NUMBA_NUM_THREADS`` to choose the number of threads.
"""

from time import perf_counter

import numpy as np
import ot
from scipy.spatial.distance import cdist

from scphemd._core.common import blocks
from scphemd._core.transport.emd import pairwise_emd

SPECIMENS_BY_BINS = {10: 1500, 30: 700, 64: 400, 128: 200, 300: 70, 1000: 20}
DIMENSIONS = 10
CELLS = 5000
POT_SECONDS = 1.0


def similar(rng, n_specimens, n_bins):
    """Count cells in specimens that vary around one composition, as in a cohort."""
    shares = rng.dirichlet(np.full(n_bins, 3.0)) * rng.lognormal(sigma=0.5, size=(n_specimens, n_bins))
    return rng.multinomial(CELLS, shares / shares.sum(axis=1, keepdims=True)) / CELLS


def dissimilar(rng, n_specimens, n_bins):
    return rng.dirichlet(np.ones(n_bins), n_specimens)


def measure(histograms, ground, rng):
    start = perf_counter()
    distances = pairwise_emd(histograms, ground)
    our_seconds = perf_counter() - start

    pairs = rng.permutation(np.transpose(np.triu_indices(len(histograms), 1)))
    errors = []
    start = perf_counter()
    for i, j in pairs:
        errors.append(abs(ot.emd2(histograms[i], histograms[j], ground) - distances[i, j]))
        if perf_counter() - start > POT_SECONDS:
            break
    pot_seconds = (perf_counter() - start) * len(pairs) / len(errors)
    return len(pairs), pot_seconds, our_seconds, max(errors)


def main():
    rng = np.random.default_rng(0)
    measure(np.eye(2), 1 - np.eye(2), rng)  # compile and warm up both solvers
    print(f"Threads: {blocks.n_threads}. `ot.emd2` times are scaled up from a sample of the pairs.\n")
    print("| Histograms | Bins | Pairs | `ot.emd2` (s) | scphemd (s) | Speed-up | Max error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for draw in (similar, dissimilar):
        for n_bins, n_specimens in SPECIMENS_BY_BINS.items():
            points = rng.normal(size=(n_bins, DIMENSIONS))
            pairs, pot, ours, error = measure(draw(rng, n_specimens, n_bins), cdist(points, points), rng)
            print(
                f"| {draw.__name__} | {n_bins} | {pairs:,} | {pot:.1f} | {ours:.2f} | {pot / ours:.0f}× | {error:.0e} |"
            )


if __name__ == "__main__":
    main()
