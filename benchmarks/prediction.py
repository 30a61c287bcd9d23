"""Leave-one-out errors of both predictions on simulated screens and on the yeast cohort, and their CPU time."""

import time

import anndata as ad
import numpy as np
import pandas as pd
from common import markdown
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scores import DATA

import scphemd as ph


def screen(n_specimens: int, n_bins: int, seed: int) -> tuple[ad.AnnData, pd.DataFrame]:
    """Two hidden activities shift 500 cells over a plane of bins; twelve features report them with noise."""
    rng = np.random.default_rng(seed)
    activity, centres = rng.normal(size=(n_specimens, 2)), rng.normal(size=(n_bins, 2))
    shares = softmax(0.7 * activity @ centres.T + 0.2 * rng.normal(size=(n_specimens, n_bins)), axis=1)
    specimens = ad.AnnData(rng.multinomial(500, shares).astype(float))
    ph.tl.emd(specimens, ground_distance=cdist(centres, centres))
    ph.tl.specimen_map(specimens)
    features = activity @ rng.normal(size=(2, 12)) + 0.5 * rng.normal(size=(n_specimens, 12))
    return specimens, pd.DataFrame(features, index=specimens.obs_names)


def unrelated(features: pd.DataFrame, seed: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng([seed, 1]).normal(size=features.shape), index=features.index)


def summarise(cases: list[tuple[ad.AnnData, pd.DataFrame]], target: str, n_components: int | None) -> dict[str, object]:
    start = time.process_time()
    tables = [ph.tl.validate_prediction(*case, target=target, n_components=n_components) for case in cases]
    runs = pd.DataFrame([table.mean(numeric_only=True) for table in tables])
    return {
        **runs[["gain", "error", "baseline_error", "constant_error"]].mean(),
        "median p": runs["pvalue"].median(),
        "gain_lower > 0": f"{(runs['gain_lower'] > 0).sum()} of {len(runs)}",
        "CPU s": (time.process_time() - start) / len(runs),
    }


def main() -> None:
    small, large = [screen(40, 10, seed) for seed in range(10)], screen(300, 64, 0)
    cells = ad.read_h5ad(DATA / "cohorts" / "yeast.h5ad")
    ph.tl.phemd(cells, "specimen")
    yeast = ph.get.specimens(cells)
    cases = {
        "40, informative": small,
        "40, unrelated": [(specimens, unrelated(table, seed)) for seed, (specimens, table) in enumerate(small)],
        "300, informative": [large],
        "yeast, log dose": [(yeast, np.log(yeast.obs[["label"]].astype(float)))],
    }
    kinds = {"composition": ("composition", None), "the paper's": ("composition", 5), "features": ("features", None)}
    rows = {f"{name}: {kind}": summarise(group, *kinds[kind]) for name, group in cases.items() for kind in kinds}
    print(markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("Specimens: target"), 3))

    specimens, features = large
    for function, table in [
        (ph.tl.predict_specimens, pd.concat([features, features.add_prefix("new ", axis=0)])),
        (ph.tl.predict_features, features[::2]),
    ]:
        start = time.process_time()
        function(specimens, table)
        print(f"\n{function.__name__}, 300 specimens: {time.process_time() - start:.2f} CPU s")


if __name__ == "__main__":
    main()
