"""Companions whose compositions vary in a known number of ways."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import scphemd as ph
from scphemd._core.cells.states import assign_states
from scphemd._results.cohort_results import Reference


def family(dimension, n_specimens, *, n_states=16, n_cells=None, seed=0):
    """A bump of cells whose centre moves through a cube of states; with `n_cells`, sampled from it."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(n_states, 3))
    centres = np.pad(rng.uniform(-1, 1, (n_specimens, dimension)), ((0, 0), (0, 3 - dimension)))
    masses = np.exp(-cdist(centres, states, "sqeuclidean") / 2)
    masses /= masses.sum(axis=1, keepdims=True)
    if n_cells is not None:
        masses = rng.multinomial(n_cells, masses)
    obs = pd.DataFrame({"position": centres[:, 0]}, index=[f"s{number}" for number in range(n_specimens)])
    return ad.AnnData(masses, obs=obs, varp={"ground_distance": cdist(states, states)})


def mixtures(dimension, n_specimens, *, seed=0):
    """Uniform mixtures of one more pure subtype than `dimension`."""
    shares = np.random.default_rng(seed).dirichlet(np.ones(dimension + 1), n_specimens)
    return ad.AnnData(shares, varp={"ground_distance": 1 - np.eye(dimension + 1)})


def with_states(n_specimens=6, seed=0):
    """Three subtypes of two states each, and unequal numbers of cells."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(6, 3))
    counts = rng.multinomial(rng.integers(30, 300, n_specimens), rng.dirichlet(np.full(6, 3), n_specimens))
    names, centres = np.array(["a/1", "b", "c"], dtype=object), states.reshape(3, 2, 3).mean(axis=1)
    return ad.AnnData(
        counts.reshape(-1, 3, 2).sum(axis=2) / counts.sum(axis=1, keepdims=True),
        obs=pd.DataFrame({"n_cells": counts.sum(axis=1)}, index=[f"s{number}" for number in range(n_specimens)]),
        var=pd.DataFrame({"fitted_name": names}, index=names),
        varp={"ground_distance": cdist(centres, centres)},
        obsm={"state_counts": counts},
        uns={
            "states": {
                "subtype": names.repeat(2),
                "ground_distance": cdist(states, states),
                "subtype_distance": cdist(centres, centres),
            }
        },
    )


def counted(counts, ground_distance):
    """A table of counts with its distances."""
    return ph.tl.emd(ad.AnnData(np.array(counts, dtype=float)), ground_distance=ground_distance, copy=True)


def alike(yields, *, n_states=32, seed=0):
    """Samples of one composition."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(n_states, 3))
    return counted(rng.multinomial(yields, rng.dirichlet(np.full(n_states, 3))), cdist(states, states))


def shuffled(specimens, seed, yields=None):
    """Deal a fitted cohort's cells out again at random, in its own yields or in others."""
    rng, counts = np.random.default_rng(seed), specimens.obsm["state_counts"].astype(int)
    left, dealt = counts.sum(axis=0), []
    for size in counts.sum(axis=1) if yields is None else yields:
        dealt.append(rng.multivariate_hypergeometric(left, size))
        left = left - dealt[-1]
    return counted(dealt, specimens.uns["states"]["ground_distance"])


def dealt(specimens, seed, yields):
    """Deal a fitted cohort's drawn cells out at random. Unlike `shuffled`, this keeps the subtypes' mean cells."""
    model = Reference.from_dict(specimens.uns["reference"])
    rows = np.random.default_rng(seed).permutation(len(model.points))[: sum(yields)]
    points, subtypes = model.aligned()[rows], model.drawn_subtypes[rows]
    states = assign_states(points @ model.scaling, subtypes, model.state_centres, model.state_subtypes)
    owners, size = np.arange(len(yields)).repeat(yields), len(yields)
    counts, sums = np.zeros((size, len(model.state_subtypes))), np.zeros((size, specimens.n_vars, points.shape[1]))
    np.add.at(counts, (owners, states), 1)
    np.add.at(sums, (owners, subtypes), points)
    sizes = counts @ np.eye(specimens.n_vars)[model.state_subtypes]
    null = ad.AnnData(
        sizes / sizes.sum(axis=1, keepdims=True),
        obs=pd.DataFrame({"n_cells": yields}).rename(index=str),
        var=specimens.var,
        varp=dict(specimens.varp),
        obsm={"state_counts": counts, "subtype_means": sums / sizes.clip(1)[..., None]},
        uns={name: specimens.uns[name] for name in ("states", "reference", "subtypes_of_means")},
    )
    return ph.tl.emd(null, copy=True)
