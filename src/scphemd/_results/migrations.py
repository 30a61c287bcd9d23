"""Records of earlier formats, read as the present one. What is stored is never changed by reading it."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 3

# Format 1 kept each digest under a name of its own: by kind, those names and their names in `inputs`.
_DIGESTS_OF_FORMAT_1 = {
    "phemd": {"cells": "cells", "specimen_partition": "specimens", "subtype_partition": "subtypes"},
    "archetypes": {"cells": "cells", "points": "embedding", "partition": "labels"},
    "subpopulations": {"cells": "cells", "archetypes": "archetypes", "partition": "labels"},
    "signature": {"cells": "cells", "partition": "labels"},
    "emd": {"ground_distance": "ground_distance"},
    "sampling_noise": {"distances": "distances", "n_cells": "yields"},
    "pseudotime": {"inputs": "times"},
    **dict.fromkeys(
        ["specimen_map", "specimen_groups", "intrinsic_dimension", "landmarks"], {"distances": "distances"}
    ),
}
# These records did not say what they were: by key, their kind, an entry that they all have, and their slots.
_UNMARKED_IN_FORMAT_1 = {
    "emd": ("emd", "ground_distance", ["obsp:emd", "obsm:emd_histograms"]),
    "phemd_map": ("specimen_map", "bandwidths", ["obsm:X_phemd"]),
    "phemd_groups": ("specimen_groups", "linkage", ["obs:phemd_group"]),
}


def require_known_format(stored: Mapping[str, Any], source: str) -> None:
    """Refuse what a later scphemd wrote."""
    if str(version := stored.get("format_version")).isdecimal() and int(str(version)) > FORMAT_VERSION:
        raise ValueError(f"{source} has format {version}, from a newer scphemd. Upgrade scphemd to read it.")


def upgraded(key: str, record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `uns[key]` in the present format. An input that its format had no digest of cannot be checked.

    Format 3 only adds to format 2. What it keeps of each cell is read from the labels, by `cohort.read_fit`.
    """
    if "scphemd" not in record and key in _UNMARKED_IN_FORMAT_1 and _UNMARKED_IN_FORMAT_1[key][1] in record:
        kind, _, slots = _UNMARKED_IN_FORMAT_1[key]
        record = {"format_version": 1, **record, "scphemd": kind, "slots": slots}
    if "scphemd" not in record or record.get("format_version") != 1:
        return record
    inputs = {new: record[old] for old, new in _DIGESTS_OF_FORMAT_1.get(record["scphemd"], {}).items() if old in record}
    new = {**record, "inputs": inputs, "format_version": FORMAT_VERSION}
    if record["scphemd"] == "emd":
        inputs["n_bins"] = len(record["ground_distance"])
    elif record["scphemd"] == "specimen_groups":
        new["written_labels"] = {"phemd_group": [f"G-{code + 1}" for code in range(record["params"]["n_groups"])]}
    elif record["scphemd"] == "phemd":
        new |= {name: upgraded(f"phemd_{name}", record[name]) for name in ("map", "groups") if name in record}
    return new
