"""How often new specimens land beside their twins: halves of real cohorts, and bulk mixed from held-out cells.

Then how a new batch lands, with and without its correction.
"""

import warnings

import pandas as pd
from common import markdown
from scored_batches import new_batches
from twins import bulk_twins, halves

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = {f"{name}, twin is nearest": [halves(name, rng=seed) for seed in range(3)] for name in ("wnv", "bcrxl")}
    runs["pbmc3k bulk, twin among 3 of 30"] = [bulk_twins(rng=seed) for seed in range(3)]
    print(markdown(pd.DataFrame({name: pd.DataFrame(scores).mean() for name, scores in runs.items()}).T))
    print(markdown(new_batches(), 3))
