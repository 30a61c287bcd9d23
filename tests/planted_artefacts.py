"""Artefacts planted in real cytometry files, where they take the place of some events."""

import numpy as np
import pandas as pd

EQ_BEADS = {"140": 1.0, "151": 1.1, "153": 1.4, "165": 1.0, "175": 1.2, "176": 0.03, "142": 0.13}  # relative counts


def planted(cells, seed=0, *, share=0.05, kinds=("bead", "doublet", "dead", "unstable")):
    """Return a copy with `share` of each file turned into each kind that its channels can show; see `obs["truth"]`."""
    rng, cells = np.random.default_rng(seed), cells.copy()
    kind, names = cells.var["kind"].to_numpy(), cells.var["channel"].astype(str)
    is_mass, truth = "event length" in kind, np.full(cells.n_obs, "", object)
    signals = ~np.isin(kind, ["time", "event length", "instrument", "annotation"])
    signals &= ~names.str.contains("-W$|Width").to_numpy()
    for rows in cells.obs.groupby("file", observed=True).indices.values():
        events, n = cells.X[rows].astype(float), int(share * len(rows))
        real, free = events.copy(), np.ones(len(rows), bool)

        def take(label, chosen=None, free=free, rows=rows, n=n):
            chosen = rng.choice(np.flatnonzero(free), n, replace=False) if chosen is None else chosen
            free[chosen], truth[rows[chosen]] = False, label
            return chosen

        clocks = np.flatnonzero(kind == "time")
        if "unstable" in kinds and len(clocks) and np.ptp(events[:, clocks[-1]]):
            start = rng.integers(len(rows) // 10, len(rows) * 8 // 10)
            clog = take("unstable", np.argsort(events[:, clocks[-1]], kind="stable")[start : start + n])
            # Events come three times as slowly, and their signals are about halved.
            time = real[:, clocks[-1]]
            events[:, clocks] = (time + 2 * (time.clip(time[clog[0]], time[clog[-1]]) - time[clog[0]]))[:, None]
            events[np.ix_(clog, signals)] *= rng.lognormal(np.log(0.5), 0.2, (n, 1))
        if "bead" in kinds and is_mass:
            beads = take("bead")
            events[np.ix_(beads, signals)] = rng.poisson(0.5, (n, signals.sum()))
            brightness = rng.lognormal(np.log(300), 0.25, n)  # on an instrument of low sensitivity
            for mass, level in EQ_BEADS.items():
                events[np.ix_(beads, names.str.contains(mass))] = rng.poisson(level * brightness)[:, None]
        if "dead" in kinds and "viability" in kind:
            dye = np.flatnonzero(kind == "viability")[0]
            # 30 times the live cells' level, as the real dead cells of the mouse tumour's file have.
            level = 30 * max(np.median(np.abs(real[:, dye])), 5 * is_mass)
            events[take("dead"), dye] += rng.lognormal(np.log(level), 0.6, n)
        if "doublet" in kinds and (is_mass or names.str.contains("FSC-?(?:A|Area)$").any()):
            pairs = take("doublet")
            first, second = real[pairs], real[rng.integers(len(rows), size=n)]
            events[np.ix_(pairs, signals)] = (first + second)[:, signals]
            if is_mass:
                # The second cloud of ions begins at any time during the first.
                at = np.flatnonzero(kind == "event length")[0]
                ends = np.maximum(first[:, at], rng.random(n) * first[:, at] + second[:, at])
                events[pairs, at] = ends.round().clip(max=real[:, at].max())
            lag = rng.uniform(0.5, 1.5, (n, 1))  # in widths at half height, from touching to nearly resolved
            for at in np.flatnonzero(names.str.contains("-H$|Height")):
                time = np.linspace(0, 1.5, 60)
                trace = first[:, [at]] * _pulse(time) + second[:, [at]] * _pulse(time - lag)
                events[pairs, at] = trace.max(axis=1)
        cells.X[rows] = events
    cells.obs["truth"] = truth.astype(str)
    return cells


def _pulse(time):
    return np.cos(np.pi / 2 * time.clip(-1, 1)) ** 2


def marked_shares(cells):
    """The share marked of each planted kind, and of the `rest`."""
    truth = cells.obs["truth"].replace("", "rest")
    return pd.Series(cells.obs["artefact"].notna().groupby(truth).mean())
