"""Thousands of small specimens, as in a CRISPR screen, through default `tl.phemd`: the cost of EMD, map and groups."""

import argparse
import time
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import markdown, peak_memory
from phemd_scale import in_memory

import scphemd as ph
from scphemd.tl._phemd import phemd

STEPS = {"emd": "EMD", "specimen_map": "map", "specimen_groups": "groups"}


@contextmanager
def measured(rows, name):
    start, cpu_start = time.perf_counter(), time.process_time()
    with peak_memory() as peak:
        yield
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    rows[name] = {"seconds": seconds, "CPU seconds": cpu_seconds, "peak GB": peak["total"]}


def pot_seconds(specimens, n_sampled=2000):
    """Estimate a loop of `ot.emd2` over all pairs from a sample of them."""
    import ot

    counts, ground = specimens.obsm["state_counts"], specimens.uns["states"]["ground_distance"]
    pairs = (counts / counts.sum(axis=1, keepdims=True))[np.random.default_rng(0).choice(len(counts), (n_sampled, 2))]
    start = time.process_time()
    for first, second in pairs:
        ot.emd2(first, second, ground)
    return (time.process_time() - start) / n_sampled * len(counts) * (len(counts) - 1) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--specimens", type=int, default=5000)
    adata = in_memory(parser.parse_args().specimens, 100)
    rows = {}
    steps = {step: measured(rows, name)(getattr(phemd, step)) for step, name in STEPS.items()}
    with patch.multiple(phemd, **steps), measured(rows, "all of `tl.phemd`"):
        ph.tl.phemd(adata, "specimen")
    table = pd.DataFrame(rows).T
    # Each step resets the high-water mark, so this is the peak from the EMD on.
    table.loc["all of `tl.phemd`", "peak GB"] = table["peak GB"].max()
    specimens = ph.get.specimens(adata)
    print(markdown(table.rename_axis(f"{specimens.n_obs:,} specimens of 100 cells")))
    print(
        f"\nA loop over POT's `emd2`, estimated from a sample of the pairs: {pot_seconds(specimens):,.0f} CPU seconds"
    )


if __name__ == "__main__":
    main()
