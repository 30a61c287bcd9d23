"""How often new specimens land beside their twins: halves of real cohorts, and bulk mixed from held-out cells."""

import warnings

import pandas as pd
from common import markdown
from twins import bulk_twins, halves

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = {f"{name}, twin is nearest": [halves(name, rng=seed) for seed in range(3)] for name in ("wnv", "bcrxl")}
    runs["pbmc3k bulk, twin among 3 of 30"] = [bulk_twins(rng=seed) for seed in range(3)]
    print(markdown(pd.DataFrame({name: pd.DataFrame(scores).mean() for name, scores in runs.items()}).T))
