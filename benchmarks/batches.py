"""What normalising on one volunteer does to the other, and how a later batch lands on the normalised map."""

import warnings

import pandas as pd
from common import markdown
from scored_batches import next_month, normalization, volunteers, without_batches

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cells, seeds = volunteers(), range(5)
    runs = {name: [normalization(cells, name, seed) for seed in seeds] for name in ("volunteer1", "volunteer2")}
    runs["volunteer1, no batch effect"] = [normalization(without_batches(cells, s), "volunteer1", s) for s in seeds]
    rows = {}
    for name, scores in runs.items():
        table = pd.DataFrame(scores)
        left = table["between batches, after"] / table["between batches, before"]
        rows[name] = {
            **table.mean(),
            "share left": "" if "no batch" in name else f"{left.min():.2f} to {left.max():.2f}",
        }
    print(markdown(pd.DataFrame(rows).T.rename_axis("Reference sample")))
    later = pd.concat({batch: next_month(cells, batch) for batch in cells.obs["batch"].unique()})
    print(markdown(later.set_axis(later.index.map(", ".join)).rename_axis("Volunteer 2's distance to")))
