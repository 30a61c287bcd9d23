"""The intrinsic dimension and the landmarks of planted families, through exact EMD."""

import pandas as pd
from common import markdown
from planted_families import family, mixtures

import scphemd as ph

N_HELD_OUT = 40


def measure(dimension, n_specimens, n_cells):
    specimens = family(dimension, n_specimens + N_HELD_OUT, n_states=64, n_cells=n_cells)
    reference = ph.tl.emd(specimens[:n_specimens], copy=True)
    ph.tl.landmarks(reference)
    estimate = ph.tl.intrinsic_dimension(reference)
    return {
        "specimens": str(n_specimens),
        "cells each": str(n_cells or "no noise"),
        "dimension": estimate,
        "interval": "{:.1f} to {:.1f}".format(*reference.uns["intrinsic_dimension"]["interval"]),
        "plain, k = 30 to 70": ph.tl.intrinsic_dimension(reference, k_min=30, k_max=70),
        "landmarks": str(reference.obs["landmark"].sum()),
        "held out and flagged": ph.tl.landmark_coordinates(specimens[n_specimens:], reference)["anomaly"].mean(),
    }


def spread(make, dimension):
    estimates = [ph.tl.intrinsic_dimension(ph.tl.emd(make(dimension, 300, seed=seed), copy=True)) for seed in range(8)]
    return f"{min(estimates):.2f} to {max(estimates):.2f}"


def main():
    kinds = {"mixtures of pure subtypes": mixtures, "a moving bump, 16 states": family}
    spreads = {name: {dimension: spread(make, dimension) for dimension in (1, 2, 3)} for name, make in kinds.items()}
    print(markdown(pd.DataFrame(spreads).rename_axis("Planted dimension, 300 specimens, 8 seeds")), end="\n\n")

    cases = [(dimension, *case) for dimension in (1, 2, 3) for case in ((75, 1000), (300, None), (300, 1000))]
    index = pd.Index([case[0] for case in cases], name="Planted dimension, a moving bump, 64 states")
    print(markdown(pd.DataFrame([measure(*case) for case in cases], index=index)))


if __name__ == "__main__":
    main()
