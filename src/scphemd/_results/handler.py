"""Let a function that is written for an AnnData in memory take a MuData or a lazy AnnData too."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from anndata import AnnData

from scphemd._data.columns import mask
from scphemd._data.matrix import load_annotations
from scphemd._data.mudata import MuData, as_anndata, default_modality, is_mudata, split, write_back
from scphemd._utils.messages import listed

_CELL_ARGUMENTS = ("adata", "new", "bulk", "reference")


def takes_cells[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Convert the arguments that may hold cells. What `function` writes to `adata` goes to the user's MuData."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def converted(*positional: Arguments.args, **named: Arguments.kwargs) -> Any:
        bound = signature.bind(*positional, **named)
        bound.apply_defaults()
        arguments, target = bound.arguments, None
        for position, name in enumerate(name for name in arguments if name in _CELL_ARGUMENTS):
            if isinstance(data := arguments[name], AnnData):
                if name == "adata" and "copy" in arguments and data.isbacked and (data.is_view or arguments["copy"]):
                    raise ValueError(
                        "A selection or copy of a backed AnnData cannot take results. Use the whole of it without "
                        "`copy`, call `.to_memory()`, or select with `read_lazy(path)[...].copy()`."
                    )
                load_annotations(data)
            elif is_mudata(data):
                source, is_stored = _source(data, arguments, is_input=position == 0)
                if name == "adata" and "copy" in arguments:
                    target, copied, written = data.copy() if arguments["copy"] else data, arguments["copy"], source
                    data, arguments["copy"] = target, False
                announce = not is_stored and name != "reference"  # nothing is written to a reference
                arguments[name] = as_anndata(data, source["modality"], source["joint"], announce=announce)
                if not isinstance(selection := arguments.get("mask_obs"), str | None):
                    arguments["mask_obs"] = _by_name(selection, data, arguments[name])
        if target is None:
            return function(*bound.args, **bound.kwargs)
        if target.is_view:
            raise ValueError("A view of a MuData cannot take results. Call `.copy()` on it first.")
        before = dict(arguments["adata"].uns)
        function(*bound.args, **bound.kwargs)
        write_back(target, arguments["adata"], before, written)
        return target if copied else None

    return converted


def _by_name(selection: Any, mdata: MuData, cells: AnnData) -> pd.Series:
    """Align a mask with the cells in use. An array follows the MuData's order."""
    if not isinstance(selection, pd.Series):
        selection = pd.Series(mask(mdata.obs, selection, "mask_obs"), mdata.obs_names)
    return selection.reindex(cells.obs_names)


def _source(mdata: MuData, arguments: dict[str, Any], *, is_input: bool) -> tuple[dict[str, str | None], bool]:
    """Find the modality and joint embedding to use, and whether a stored result names them; strip "mod:" prefixes."""
    named = {}
    for name in ("use_rep", "layer"):
        if is_input and name in arguments:
            named[name], arguments[name] = split(mdata, arguments[name])
    if len(modalities := set(filter(None, named.values()))) > 1:
        raise ValueError(f"`use_rep` and `layer` name the modalities {listed(sorted(modalities))}. Name one only.")
    use_rep = arguments.get("use_rep") if is_input else None
    joint = use_rep if named.get("use_rep") is None and use_rep in mdata.obsm else None
    key = arguments.get("archetype_key", arguments.get("key"))
    if not modalities and joint is None:
        # New cells are read as their reference was.
        fitted = arguments.get("reference", mdata) if is_input else mdata
        records = (getattr(fitted, "uns", {}).get(name) for name in (key, "reference"))
        stored = next(
            (record["mudata"] for record in records if isinstance(record, Mapping) and record.get("mudata")), None
        )
        if (
            stored is not None
            and stored.get("modality") in (None, *mdata.mod)
            and stored.get("joint") in (None, *mdata.obsm)
        ):
            return {name: stored.get(name) for name in ("modality", "joint")}, not (
                is_input and "reference" in arguments
            )
        if len(holders := [name for name, part in mdata.mod.items() if use_rep in part.obsm]) > 1:
            raise ValueError(
                f"{listed(holders)} each have {use_rep!r}. Name one, as `use_rep='{holders[0]}:{use_rep}'`."
            )
        modalities = set(holders)
    return {"modality": next(iter(modalities), default_modality(mdata)), "joint": joint}, not is_input


def changes_modality[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a function that changes `X` or removes cells on one modality of a MuData, as muon's preprocessing does."""

    @functools.wraps(function)
    def converted(*positional: Arguments.args, **named: Arguments.kwargs) -> Any:
        arguments = inspect.signature(function).bind(*positional, **named).arguments
        if not is_mudata(mdata := arguments.pop("adata")):
            return function(*positional, **named)
        copied = arguments.pop("copy", False)
        mdata, modality = mdata.copy() if copied else mdata, default_modality(mdata)
        if "layer" in inspect.signature(function).parameters:
            # No default, because the RNA is not what anyone means to transform.
            modality, arguments["layer"] = split(mdata, arguments.get("layer"))
        if modality is None:
            raise ValueError(f"Pass the modality to change, as `mdata[name]`. The MuData has {listed(mdata.mod)}.")
        cells, batch_key = mdata.mod[modality], arguments.get("batch_key")
        columns = as_anndata(mdata, modality, None, announce=False).obs
        borrowed = batch_key in columns and batch_key not in cells.obs
        if borrowed:
            cells.obs[batch_key] = columns[batch_key]
        try:
            function(cells, **arguments)
        finally:
            if borrowed:
                del cells.obs[batch_key]
        mdata.update()
        return mdata if copied else None

    return converted
