"""Time of each analysis on 300 specimens, beside that of `tl.phemd` on their 300,000 cells."""

import time
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from common import markdown

import scphemd as ph


def simulated_screen(n_cells):
    """100 treatments in triplicate, which shift cells along two curved trajectories in 31 markers."""
    rng = np.random.default_rng(0)
    targets = np.repeat(rng.random((100, 2)), 3, axis=0)
    specimen = np.repeat(np.arange(300), n_cells)
    places = targets[specimen] + rng.normal(0, 0.2, (len(specimen), 2))
    values = 2 * np.sin(places @ rng.normal(0, 2, (2, 31))) + rng.normal(0, 0.5, (len(specimen), 31))
    obs = pd.DataFrame({"specimen": specimen, "drug": specimen // 3, "arm": specimen % 2}).astype(str)
    return ad.AnnData(values.astype(np.float32), obs=obs.rename(index=str)), pd.DataFrame(targets).rename(index=str)


def timings(n_cells):
    cells, features = simulated_screen(n_cells)
    seconds = {}

    def timed(name, *arguments, **options):
        start = time.perf_counter()
        getattr(ph.tl, name)(*arguments, **options)
        seconds[name] = time.perf_counter() - start

    timed("phemd", cells, "specimen")
    specimens = ph.get.specimens(cells)
    timed("project", cells, specimens)
    timed("compare_methods", cells, "drug")
    for name in ("sampling_noise", "intrinsic_dimension", "landmarks", "map_associations", "with_yield"):
        timed(name, specimens)
    for name in ("permanova", "differential_abundance"):
        timed(name, specimens, "arm")
    timed("differential_state", cells, "arm")
    timed("perturbation_test", specimens, "drug", control=[str(number) for number in range(10)])
    timed("transport", specimens, "0", "1")
    timed("pseudotime", specimens, "0")
    timed("predict_specimens", specimens, pd.concat([features, features[:30].add_prefix("new ", axis=0)]))
    timed("predict_features", specimens, features[:270])
    timed("validate_prediction", specimens, features)
    return pd.Series(seconds)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    timings(30)  # imports and compilation
    seconds = timings(1000)
    print(markdown(pd.DataFrame({"seconds": seconds, "times tl.phemd": seconds / seconds["phemd"]}).rename_axis("tl.")))
