"""How often differential abundance rejects at the 5% level when one group has a tenth of the other's cells."""

import numpy as np
import pandas as pd
from common import markdown

from scphemd._core.stats import abundance

N_RUNS = 4000
SHARES = (0.01, 0.05, 0.3)


def rejections(design: str, sizes: tuple[int, int], cells: int, share: float, fold: float = 1) -> float:
    """Specimens' true shares are beta-distributed, with a concentration of 50."""
    rng = np.random.default_rng(1)
    second = np.repeat([False, True], sizes)
    n_cells, means = np.where(second, cells // 10, cells), np.where(second, fold * share, share)
    shares = (rng.binomial(n_cells, rng.beta(50 * means, 50 * (1 - means), (N_RUNS, len(second)))) / n_cells).T
    positions = np.arange(len(second), dtype=float)
    if design == "groups":
        estimate = abundance.two_groups(shares, second)
    elif design == "paired":
        estimate = abundance.within_blocks(shares, second.astype(float), positions % sizes[0])
    else:
        estimate = abundance.slope(shares, positions)
    return float(np.mean(abundance.infer(estimate, shares, n_cells, 0.95)["pvalue"] < 0.05))


if __name__ == "__main__":
    designs = [("groups", sizes) for sizes in ((10, 10), (15, 5), (5, 15), (3, 3))]
    designs += [("paired", (10, 10)), ("slope", (10, 10)), ("slope", (15, 5))]
    rows = {
        f"{design}, {sizes[0]} × {cells} + {sizes[1]} × {cells // 10} cells": {
            **{f"null, share {share}": rejections(design, sizes, cells, share) for share in SHARES},
            "power, 0.1 to 0.2": rejections(design, sizes, cells, 0.1, fold=2),
        }
        for design, sizes in designs
        for cells in (200, 2000)
    }
    print(markdown(pd.DataFrame(rows).T, 3))
