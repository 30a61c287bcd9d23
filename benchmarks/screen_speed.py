"""Time a screen from fractions to both cocktails, beside a plain pandas loop, and print a Markdown table.

The loop computes only susceptibility, consistency and the t-test. It runs on the first few drugs, picking their wells
from the whole table, and its time is scaled to all conditions. Its results are checked against scphemd's.
"""

from time import perf_counter

import numpy as np
import pandas as pd
from anndata import AnnData
from common import markdown
from scipy import stats

import scphemd as ph
from scphemd._core.screen import effects as screen

WELLS, CONDITIONS = 39_710, 12_000
SUBPOPULATIONS = [f"P-{number}" for number in range(1, 11)]
DOSES = np.array([0.04, 0.12, 0.37, 1.11, 3.33, 10])
CONDITIONS_PER_PLATE = 300
LOOPED_CONDITIONS = 300


def simulate(n_wells, n_conditions):
    """Return triplicates on three plates, and vehicle in the other wells. A tenth of the drugs kill up to three."""
    rng = np.random.default_rng(0)
    n_drugs, n_vehicle = n_conditions // len(DOSES), n_wells - 3 * n_conditions
    condition, replicate = np.divmod(np.arange(3 * n_conditions), 3)
    drug, step = np.divmod(condition, len(DOSES))
    plate = 3 * (condition // CONDITIONS_PER_PLATE) + replicate
    targets = np.zeros((n_drugs, len(SUBPOPULATIONS)), bool)
    active = np.arange(0, n_drugs, 10)
    targets[active[:, None], rng.integers(len(SUBPOPULATIONS) - 1, size=(len(active), 3))] = True
    loss = 1 / (1 + (10 ** rng.uniform(-1, 0.5, n_drugs)[drug] / DOSES[step]) ** 3)
    sizes = rng.lognormal(0, 0.15, (n_wells, len(SUBPOPULATIONS)))
    sizes[: len(drug)] *= 1 - targets[drug] * loss[:, None]
    obs = pd.DataFrame(
        {
            "perturbation": pd.Categorical([f"drug_{number}" for number in drug] + ["DMSO"] * n_vehicle),
            "perturbation_type": pd.Categorical(["trt_cp"] * len(drug) + ["ctl_vehicle"] * n_vehicle),
            "dose": np.r_[DOSES[step], np.full(n_vehicle, np.nan)],
            "dose_unit": pd.Categorical(["um"] * len(drug) + [None] * n_vehicle),
            "time": 24.0,
            "time_unit": pd.Categorical(["h"] * n_wells),
            "plate": pd.Categorical(np.r_[plate, np.arange(n_vehicle) % (plate.max() + 1)].astype(str)),
        },
        index=pd.RangeIndex(n_wells).astype(str),
    )
    return AnnData(sizes / sizes.sum(axis=1, keepdims=True), obs=obs, var=pd.DataFrame(index=SUBPOPULATIONS))


def ours(wells):
    """Return the effects, and the seconds for them and for each cocktail."""
    marks = [perf_counter()]
    effects = ph.tl.susceptibility(wells)
    marks.append(perf_counter())
    for method in ("greedy", "exact"):
        ph.tl.cocktail(effects, method=method)
        marks.append(perf_counter())
    return effects, np.diff(marks)


def loop(wells):
    """Return the results for the first conditions, and the seconds that all would take."""
    shares, obs = wells.to_df(), wells.obs
    vehicle = obs["perturbation"] == "DMSO"
    by_plate = shares[vehicle].groupby(obs["plate"][vehicle], observed=True)
    means, sizes = by_plate.mean(), by_plate.size()
    squares = by_plate.var().mul(sizes - 1, axis=0)
    groups = obs[~vehicle].groupby(["perturbation", "dose", "time"], observed=True, sort=False).groups
    sample = sorted(groups, key=lambda key: int(groups[key][0]))[:LOOPED_CONDITIONS]

    start = perf_counter()
    effects, pvalues, consistency = {}, {}, {}
    for key in sample:
        treated, plates = shares.loc[groups[key]], obs.loc[groups[key], "plate"]
        control, n, pools = means.loc[plates].to_numpy(), len(treated), sizes.loc[plates]
        effects[key] = ((treated - control) / (treated + control)).mean()
        change, freedom = (treated - control).mean(), pools.sum() - len(pools) + n - 1
        residuals = treated - control * (1 + change.to_numpy() / control.mean(axis=0))
        variance = (squares.loc[plates].sum() + (residuals**2).sum()) / freedom
        pvalues[key] = stats.t.cdf(change / np.sqrt(variance * (1 / n + (1 / pools).sum() / n**2)), freedom)
    table = pd.DataFrame(effects).T.rename_axis(["perturbation", "dose", "time"]).reset_index()
    for _, series in table.groupby("perturbation", sort=False):
        for row, dose, time in series[["dose", "time"]].itertuples():
            consistency[row] = series.loc[(series["dose"] >= dose) & (series["time"] >= time), SUBPOPULATIONS].median()
    seconds = (perf_counter() - start) * len(groups) / len(sample)
    return sample, [np.array(list(part.values())) for part in (effects, consistency, pvalues)], seconds


def check(wells, effects, sample, results):
    rows = pd.MultiIndex.from_frame(effects.obs[["perturbation", "dose", "time"]]).get_indexer(sample)
    # The effects keep only q-values, which depend on the whole screen, so the p-values come from the core.
    plates, vehicle = wells.obs["plate"].cat.codes.to_numpy(), (wells.obs["perturbation"] == "DMSO").to_numpy()
    design = screen.Wells(np.arange((~vehicle).sum()) // 3, plates[~vehicle], plates[vehicle])
    pvalues = screen.drop_pvalues(design, wells.X[~vehicle], wells.X[vehicle])[: len(sample)]
    for found, expected in zip((effects.X[rows], effects.layers["consistency"][rows], pvalues), results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def main():
    ours(simulate(1000, 300))
    rows = {}
    for factor in (1, 3, 10):
        wells = simulate(factor * WELLS, factor * CONDITIONS)
        effects, seconds = min((ours(wells) for _ in range(3)), key=lambda run: run[1].sum())
        sample, results, loop_seconds = loop(wells)
        check(wells, effects, sample, results)
        rows[f"{wells.n_obs:,} / {effects.n_obs:,}"] = {
            **dict(zip(["susceptibility (s)", "greedy (s)", "exact (s)"], seconds, strict=True)),
            "total (s)": seconds.sum(),
            "µs a well": 1e6 * seconds.sum() / wells.n_obs,
            "loop (s)": round(loop_seconds),
            "speed-up": round(loop_seconds / seconds.sum()),
        }
    print(markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("wells / conditions")))


if __name__ == "__main__":
    main()
