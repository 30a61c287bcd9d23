"""Writing results: a record in `uns` that knows its format, its slots and the cells it was made from."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

FORMAT_VERSION = 1

type Record = dict[str, Any]
type Slot = tuple[str, str]  # an attribute of AnnData and a key in it, such as ("obs", "phemd_subtype")


def fingerprint(values: pd.Index | np.ndarray) -> str:
    """Return a digest of names or numbers, in order."""
    digest = hashlib.sha256()
    for start in range(0, len(values), 2**18):
        part = values[start : start + 2**18]
        if isinstance(part, pd.Index):
            digest.update("\n".join(map(str, part.tolist())).encode())
        else:
            digest.update(np.ascontiguousarray(part, dtype="<f8").data)
    return digest.hexdigest()


def partition_fingerprint(values: pd.Series | np.ndarray) -> str:
    """Return a digest of which rows share a label, so that renaming the labels changes nothing."""
    return fingerprint(pd.factorize(values)[0])


def plain(params: Mapping[str, object]) -> Record:
    """Turn arguments into values that h5ad and zarr can store."""

    def convert(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        return value if isinstance(value, str | int | float | None) else type(value).__name__

    return {name: convert(value) for name, value in params.items()}


def is_record(adata: AnnData, key: str, kind: str | None = None) -> bool:
    """Say whether scphemd wrote `uns[key]`, as a result of the given kind."""
    record = adata.uns.get(key)
    return isinstance(record, Mapping) and "scphemd" in record and kind in (None, record["scphemd"])


def read_record(adata: AnnData, key: str, kind: str, made_by: str) -> Record:
    """Fetch a stored result, or say which function makes it."""
    if not is_record(adata, key, kind):
        raise KeyError(
            f"`.uns[{key!r}]` holds no result of `{made_by}`. Run that first, or pass the `key_added` you gave it."
        )
    record = dict(adata.uns[key])
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"`.uns[{key!r}]` has format {record['format_version']}, from a newer scphemd. Upgrade scphemd to read it."
        )
    return record


def require_same_cells(adata: AnnData, record: Record, key: str, made_by: str) -> None:
    """Refuse a result whose cells were selected, reordered or renamed since."""
    if record["cells"] != fingerprint(adata.obs_names):
        raise ValueError(
            f"`.uns[{key!r}]` is stale: cells were selected, reordered or renamed after it was computed. "
            f"Run `{made_by}` again on these cells."
        )


def _owned(adata: AnnData, key: str, kind: str) -> list[Slot]:
    if not is_record(adata, key, kind):
        return []
    return [("uns", key), *(tuple(slot.split(":", 1)) for slot in adata.uns[key]["slots"])]


def check_free(adata: AnnData, key: str, kind: str, slots: list[Slot]) -> None:
    """Refuse to overwrite anything but an earlier result of the same kind under the same key."""
    if not isinstance(key, str) or not key.strip(". ") or "/" in key:
        raise ValueError(f"`key_added={key!r}` cannot be saved. Use a name without '/'.")
    owned = _owned(adata, key, kind)
    owned += [("uns", f"{name}_colors") for attribute, name in slots if attribute == "obs"]
    for attribute, name in [("uns", key), *slots]:
        if name in getattr(adata, attribute) and (attribute, name) not in owned:
            raise ValueError(
                f"`.{attribute}[{name!r}]` exists and is not part of this result, so it will not be overwritten. "
                "Choose another `key_added`, or delete it."
            )


def check_not_annotated(adata: AnnData, key: str, kind: str, *, adopted: str | None = None) -> None:
    """Refuse to replace a column in which the user has put names of their own, unless it is the `adopted` input."""
    for attribute, name in _owned(adata, key, kind):
        if attribute != "obs" or name == adopted or name not in adata.obs.columns:
            continue
        written = adata.uns[key]["written_labels"].get(name)
        if written is not None and not set(map(str, adata.obs[name].dropna().unique())) <= set(map(str, written)):
            raise ValueError(
                f"`.obs[{name!r}]` holds your own labels, which a new run would erase. "
                "Choose another `key_added`, or move them to a column of another name."
            )


def write_result(adata: AnnData, key: str, kind: str, record: Record, values: Mapping[Slot, Any]) -> None:
    """Replace the result under `key`, with all its slots. A slot whose value is None stays as it is."""
    check_free(adata, key, kind, list(values))
    outdated = [slot for slot in _owned(adata, key, kind) if slot not in values]
    outdated += [
        ("uns", f"{name}_colors")
        for attribute, name in _owned(adata, key, kind)
        if attribute == "obs" and values.get((attribute, name), ()) is not None
    ]
    slots = np.array([":".join(slot) for slot in values], dtype=object)
    labels = {
        name: np.array(value.categories, dtype=object)
        for (_, name), value in values.items()
        if isinstance(value, pd.Categorical)
    }
    # Assigning to `uns` first turns a view into a copy, so the parent never changes.
    adata.uns[key] = {
        **record,
        "scphemd": kind,
        "format_version": FORMAT_VERSION,
        "slots": slots,
        "written_labels": labels,
    }
    for attribute, name in outdated:
        if (attribute, name) != ("uns", key) and name in getattr(adata, attribute):
            del getattr(adata, attribute)[name]
    for (attribute, name), value in values.items():
        if value is not None:
            getattr(adata, attribute)[name] = value


def drop_results(adata: AnnData, kinds: Collection[str]) -> None:
    """Remove every result of some kinds, with its slots."""
    for key in [key for key in adata.uns for kind in kinds if is_record(adata, key, kind)]:
        drop_result(adata, key)


def drop_result(adata: AnnData, key: str) -> None:
    """Remove a result, with its slots."""
    for attribute, name in _owned(adata, key, adata.uns[key]["scphemd"]):
        if name in getattr(adata, attribute):
            del getattr(adata, attribute)[name]


def update_record(adata: AnnData, key: str, record: Record) -> None:
    """Replace a record that was read from `adata`, and leave its slots as they are."""
    adata.uns[key] = record
