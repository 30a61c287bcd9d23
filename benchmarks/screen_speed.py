"""Time a screen of 978 genes from its profiles to a cocktail, and print a Markdown table."""

import argparse
import warnings
from time import perf_counter, process_time

import anndata as ad
import numpy as np
import pandas as pd
from common import markdown, peak_memory

import scphemd as ph
from scphemd.datasets._cell_line import subpopulation_profiles


def simulate(n_wells):
    """Repeat the simulated screen, with fresh noise and under new names of drugs and plates."""
    base, rng = ph.datasets.screen(), np.random.default_rng(0)
    copies, rows = np.divmod(np.arange(n_wells // base.n_obs * base.n_obs), base.n_obs)
    values = base.X[rows]
    for start in range(0, len(rows), base.n_obs):
        values[start : start + base.n_obs] += 0.1 * rng.standard_normal(base.shape, np.float32)
    obs = base.obs.iloc[rows].reset_index(drop=True).rename(index=str)
    for name in ("perturbation", "plate"):
        obs[name] = (obs[name].astype(str) + " " + copies.astype(str)).astype("category")
    return ad.AnnData(values, obs, base.var, uns={"scale": "log2"})


def measure(n_wells):
    bulk, signature = simulate(n_wells), subpopulation_profiles(2000, np.random.default_rng(0))
    steps = {
        "deconvolve": lambda _: ph.tl.deconvolve(bulk, signature),
        "susceptibility": ph.tl.susceptibility,
        "cocktail": ph.tl.cocktail,
    }
    row, result, start = {}, None, perf_counter()
    with peak_memory() as peak:
        for name, step in steps.items():
            before, result = process_time(), step(result)
            row[f"{name} (CPU s)"] = process_time() - before
    return f"{bulk.n_obs:,}", row | {"wall (s)": perf_counter() - start, "peak GB": peak["total"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wells", type=int, nargs="*", default=[4032, 40_320, 403_200])
    warnings.simplefilter("ignore")
    measure(576)  # compiles the kernels
    print(markdown(pd.DataFrame(dict(map(measure, parser.parse_args().wells))).T.rename_axis("Wells")))
