"""The PhEMD paper's ground-truth tree of cell states, and specimens drawn from it."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import check_count

_SUBTYPES = [f"C-{number}" for number in range(1, 15)]
_N_MAIN_SUBTYPES = 9
# As in the paper's Splatter call, the tree is ten straight paths: five end to end, and five that leave their joints.
_N_MAIN_PATHS = 5
_BRANCH_JOINTS = (1, 2, 3, 4, 4)
_NOISE = 0.35

_FAMILIES = ["main", *_SUBTYPES[_N_MAIN_SUBTYPES:]]
_PAPER_SPECIMENS = [
    (name, family, index / (len(names) - 1) if len(names) > 1 else 0.5)
    for names, family in [
        ("ABCDEFGHI", "main"),
        ("JKLM", "C-11"),
        ("NOPQ", "C-12"),
        ("X", "C-10"),
        ("Y", "C-13"),
        ("Z", "C-14"),
    ]
    for index, name in enumerate(names)
]


def branching(
    n_cells: int = 2000, *, n_specimens: int = 20, n_features: int = 100, rng: int | np.random.Generator = 0
) -> AnnData:
    """Simulate specimens from a branching tree of cell states, after Chen et al. (2020).

    Subtypes C-1 to C-9 form the main axis and C-10 to C-14 are side branches. Specimens differ only in their
    composition. A to I move along the main axis, from 55% C-1 and C-2 to 55% C-8 and C-9. J to M are increasingly
    enriched for C-11, and N to Q for C-12. X, Y and Z are enriched for C-10, C-13 and C-14.

    The paper drew counts with Splatter. Here expression changes linearly along each path, with Gaussian noise.

    Parameters
    ----------
    n_cells
        Number of cells in each specimen.
    n_specimens
        Number of specimens. Fewer than the paper's 20 keeps the first ones. More adds `S21`, `S22` and so on, from
        the same families at random positions.
    n_features
        Number of features.
    {rng}

    Returns
    -------
    The cells, with these slots.

    `X`
        Dense float32 expression on a log-like scale, ready to use.
    `obs["specimen"]`, `obs["family"]`, `obs["position"]`
        The specimen; its family, `"main"` or the subtype it is enriched for; its place in that family, from 0 to 1.
    `obs["true_subtype"]`, `obs["true_pseudotime"]`
        Each cell's subtype, and its distance along the tree from the root, which is 1 at the end of the main axis.
    `uns["truth"]`
        `compositions`, the specimens × subtypes probabilities that cells were drawn with, and their labels
        `specimens` and `subtypes`.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(50, n_features=10)
    >>> adata.shape
    (1000, 10)
    >>> "".join(adata.obs["specimen"].cat.categories)
    'ABCDEFGHIJKLMNOPQXYZ'
    """
    for argument, value in {"n_cells": n_cells, "n_specimens": n_specimens, "n_features": n_features}.items():
        check_count(argument, value)
    rng = np.random.default_rng(rng)
    starts, steps = _tree(n_features, rng)
    names, families, positions = zip(*_specimens(n_specimens, rng), strict=True)
    compositions = np.array(list(map(_composition, families, positions)))

    expression = np.empty((n_specimens, n_cells, n_features), dtype=np.float32)
    subtypes = np.empty((n_specimens, n_cells), dtype=np.int8)
    pseudotime = np.empty((n_specimens, n_cells), dtype=np.float32)
    # One specimen at a time, so that no temporary is as large as the result.
    for specimen, composition in enumerate(compositions):
        subtypes[specimen] = rng.choice(len(_SUBTYPES), n_cells, p=composition)
        path, progress, pseudotime[specimen] = _place_on_tree(subtypes[specimen], rng)
        noise = _NOISE * rng.standard_normal((n_cells, n_features), dtype=np.float32)
        expression[specimen] = np.maximum(starts[path] + progress[:, None] * steps[path] + noise, 0)

    obs = pd.DataFrame(
        {
            "specimen": pd.Categorical(names, categories=names).repeat(n_cells),
            "family": pd.Categorical(families, categories=_FAMILIES).remove_unused_categories().repeat(n_cells),
            "position": np.repeat(positions, n_cells),
            "true_subtype": pd.Categorical.from_codes(subtypes.ravel(), pd.Index(_SUBTYPES)),
            "true_pseudotime": pseudotime.ravel(),
        },
        index=pd.RangeIndex(n_specimens * n_cells).astype(str),
    )
    var = pd.DataFrame(index=[f"gene_{number}" for number in range(1, n_features + 1)])
    truth = {
        "compositions": compositions,
        "specimens": np.array(names, dtype=object),
        "subtypes": np.array(_SUBTYPES, dtype=object),
    }
    return AnnData(expression.reshape(-1, n_features), obs=obs, var=var, uns={"truth": truth})


def _tree(n_features: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the expression at the start of each path and its change along the path, main paths first."""
    n_paths = _N_MAIN_PATHS + len(_BRANCH_JOINTS)
    # Each path changes half of the features, as `de.prob=0.5` does in the paper.
    changes = rng.permuted(np.tile(np.arange(n_features) % 2 == 0, (n_paths, 1)), axis=1)
    steps = rng.standard_normal((n_paths, n_features)) * changes
    # A trend shared by the main paths makes them one progression, which bends but does not turn back.
    steps[:_N_MAIN_PATHS] += 0.5 * rng.standard_normal(n_features)
    steps /= np.sqrt(2 * np.mean(steps**2, axis=1, keepdims=True))
    joints = np.cumsum(steps[:_N_MAIN_PATHS], axis=0) - steps[:_N_MAIN_PATHS]
    starts = np.vstack([joints, joints[list(_BRANCH_JOINTS)]])
    lowest = np.minimum(starts, starts + steps).min(axis=0)
    return starts - lowest + rng.uniform(0.5, 1.5, n_features), steps


def _specimens(n_specimens: int, rng: np.random.Generator) -> list[tuple[str, str, float]]:
    """Return the name, family and position of each specimen."""
    specimens = _PAPER_SPECIMENS[:n_specimens]
    for number in range(len(specimens) + 1, n_specimens + 1):
        _, family, _ = _PAPER_SPECIMENS[rng.integers(len(_PAPER_SPECIMENS))]
        specimens.append((f"S{number}", family, rng.random()))
    return specimens


def _composition(family: str, position: float) -> np.ndarray:
    """Return the share of each subtype in a specimen."""
    if family != "main":
        enrichment = 0.25 + 0.35 * position
        return (1 - enrichment) * _composition("main", 0.5) + enrichment * (np.array(_SUBTYPES) == family)
    shares = np.where(np.arange(len(_SUBTYPES)) < _N_MAIN_SUBTYPES, 0.05, 0.02)
    shares[:2] += 0.225 * (1 - position)
    shares[_N_MAIN_SUBTYPES - 2 : _N_MAIN_SUBTYPES] += 0.225 * position
    return shares


def _place_on_tree(subtypes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spread cells evenly within their subtypes, and return each one's path, progress along it, and pseudotime."""
    progress = rng.random(len(subtypes))
    path = subtypes + (_N_MAIN_PATHS - _N_MAIN_SUBTYPES)
    on_main = subtypes < _N_MAIN_SUBTYPES
    along_main = (subtypes[on_main] + progress[on_main]) * _N_MAIN_PATHS / _N_MAIN_SUBTYPES
    path[on_main], progress[on_main] = np.divmod(along_main, 1)
    first_joint = np.array([*range(_N_MAIN_PATHS), *_BRANCH_JOINTS])
    return path, progress, (first_joint[path] + progress) / _N_MAIN_PATHS
