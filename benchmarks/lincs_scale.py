"""Time and peak memory from a GCTX file to fractions, at the size of the paper's screen."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from common import markdown, peak_memory

import scphemd as ph


def write_profiles(path, table, n_profiles):
    """Write noisy log2 mixtures a block at a time, so that writing does not set the peak."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["0/META/ROW/id"] = table.index.to_numpy().astype("S")
        file["0/META/COL/id"] = np.arange(n_profiles).astype("S")
        matrix = file.create_dataset("0/DATA/0/matrix", (n_profiles, len(table)), np.float32)
        noise = rng.normal(0, 0.5, (1000, len(table)))
        for start in range(0, n_profiles, 1000):
            shares = rng.dirichlet(np.ones(table.shape[1]), min(1000, n_profiles - start))
            matrix[start : start + 1000] = (np.log2(8 + shares @ table.T.to_numpy()) + noise[: len(shares)]).clip(0.1)


def measure(n_profiles, n_genes):
    rng = np.random.default_rng(0)
    values = rng.lognormal(3.5, 1.2, (n_genes, 1)) * rng.lognormal(0, 0.7, (n_genes, 10))
    table = pd.DataFrame(values, index=[f"G{number}" for number in range(n_genes)])
    with tempfile.TemporaryDirectory() as folder:
        write_profiles(path := Path(folder) / "screen.gctx", table, n_profiles)
        with peak_memory() as peak:
            start = time.perf_counter()
            bulk = ph.io.read_gct(path)
            read = time.perf_counter()
            ph.tl.deconvolve(bulk, table, scale="log2")
            done = time.perf_counter()
    return {"seconds to read": read - start, "seconds to deconvolve": done - read, "peak GB": peak["total"]}


if __name__ == "__main__":
    measure(100, 978)  # compilation
    sizes = [(39_710, 12_328), (400_000, 978)]
    table = pd.DataFrame({f"{rows:,} × {columns:,}": measure(rows, columns) for rows, columns in sizes})
    print(markdown(table.T.rename_axis("Profiles × genes")))
