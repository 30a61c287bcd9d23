"""How often differential abundance is right when one type triples, and when one group has a tenth of the cells."""

import numpy as np
import pandas as pd
from common import markdown
from worlds import tripled

import scphemd as ph

N_RUNS = 400


def rates(n_changed, **options):
    rng, runs = np.random.default_rng(1), []
    for _ in range(N_RUNS):
        table = ph.tl.differential_abundance(tripled(rng, n_changed=n_changed, **options), "arm")
        changed = table["subtype"].astype(int) < n_changed
        called, others = table["qvalue"] <= 0.05, table[~changed]
        shares = (others[["pvalue", "share_pvalue"]] <= 0.05).mean()
        runs.append([called[changed].mean(), called[~changed].sum(), *shares])
    return np.mean(runs, axis=0)


if __name__ == "__main__":
    rows = {f"One triples, SD {spread}": rates(1, variation=spread) for spread in (0.1, 0.3, 0.5)}
    rows["Three triple, SD 0.3"] = rates(3, variation=0.3)
    rows["None changes, SD 0.3"] = rates(0, variation=0.3)
    for first in (10, 15):
        yields = np.repeat([200, 20], [first, 20 - first])
        rows[f"None changes, {20 - first} of the treated have 20 cells, the rest 200"] = rates(0, n_cells=yields)
    columns = ["found", "others called", "others with p ≤ 0.05", "the same, by share"]
    print(markdown(pd.DataFrame(rows, columns).T, 3))
