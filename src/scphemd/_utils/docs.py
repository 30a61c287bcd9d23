"""Descriptions of the parameters that many functions share."""

import re
from collections.abc import Callable

_PARAMETERS = {
    "ax": "ax: Axes to draw on. By default, those of a new figure.",
    "rng": "rng: Seed or generator.",
    "copy": "copy: Return a changed copy, and leave the object as it is.",
    "n_draws": "n_draws: How often to rarefy. The table holds medians over the draws.",
    "n_permutations": "n_permutations: How many to draw. A design that has no more than this is enumerated exactly.",
    "specimens_or_cells": "adata: The specimens, or cells (AnnData or MuData) after :func:`~scphemd.tl.phemd`.",
    "key_if_cells": "key: Where the result is stored, if cells were passed.",
    "with_distances": "specimens: A companion on which :func:`~scphemd.tl.emd` has run.",
    "with_subpopulations": "adata: Cells (AnnData or MuData) after :func:`~scphemd.tl.subpopulations`.",
    "with_groups": "adata: Cells (AnnData or MuData) with archetypes or subpopulations.",
    "groups_key": 'key: `"archetype"`, `"subpopulation"`, or the `key_added` given to either.',
    "run_key": "key: The `key_added` of that run.",
    "signature_key": "key: The `key_added` of the signature.",
    "effects": "effects: The result of :func:`~scphemd.tl.susceptibility`.",
}


def shared_docs[Function: Callable](function: Function) -> Function:
    """Replace a docstring's lines such as "{rng, copy}" with the descriptions of those parameters."""

    def describe(line: re.Match[str]) -> str:
        entries = (_PARAMETERS[name].split(": ", 1) for name in line[2].split(", "))
        return "\n".join(f"{line[1]}{name}\n{line[1]}    {text}" for name, text in entries)

    function.__doc__ = re.sub(r"(?m)^( *)\{([a-z_, ]+)\}$", describe, function.__doc__ or "")
    return function
