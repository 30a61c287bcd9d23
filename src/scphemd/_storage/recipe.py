"""Reading what `pp.recipe_premnas` recorded, which later steps use by default."""

from anndata import AnnData

from .messages import listed
from .results import Record, is_record, read_record


def recipe_record(adata: AnnData, use_rep: str | None = None) -> Record | None:
    """Return the record of the recipe that wrote `use_rep`, or of the only one; None if there is none."""
    records = {
        key: read_record(adata, key, "premnas", "ph.pp.recipe_premnas")
        for key in adata.uns
        if is_record(adata, key, "premnas")
    }
    if use_rep is not None:
        return next((record for record in records.values() if record["use_rep"] == use_rep), None)
    if len(records) > 1:
        choices = listed(record["use_rep"] for record in records.values())
        raise ValueError(f"`ph.pp.recipe_premnas` has run under several keys. Pass one of {choices} as `use_rep`.")
    return next(iter(records.values()), None)
