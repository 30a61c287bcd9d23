"""Time and peak memory of Premnas's three calls, at the paper's number of cells and at 100,000."""

import time

import pandas as pd
from common import markdown, peak_memory
from sklearn.metrics import adjusted_rand_score

import scphemd as ph


def measure(n_cells):
    adata = ph.datasets.cell_line(n_cells)
    with peak_memory() as peak:
        start = time.process_time()
        ph.pp.recipe_premnas(adata, batch_key="clone")
        ph.tl.archetypes(adata)
        ph.tl.subpopulations(adata)
        fitted = time.process_time()
    ph.tl.stability(adata, n_resamples=1)
    return {
        "CPU seconds": fitted - start,
        "one resample of stability": time.process_time() - fitted,
        "GB beyond the input": peak["added"],
        "archetypes": adata.obs["archetype"].nunique(),
        "subpopulations": adata.obs["subpopulation"].nunique(),
        "adjusted Rand index": adjusted_rand_score(adata.obs["true_subpopulation"], adata.obs["subpopulation"]),
    }


if __name__ == "__main__":
    measure(1000)  # imports and compilation
    table = pd.DataFrame({f"{n_cells:,}": measure(n_cells) for n_cells in (12_730, 100_000)}, dtype=object)
    print(markdown(table.T.rename_axis("Cells")))
