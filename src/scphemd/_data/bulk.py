"""Telling bulk samples from cells, where scphemd itself made the object."""

from anndata import AnnData


def require_cells(adata: AnnData, tool: str, *, or_profiles: bool = False) -> None:
    """Refuse deconvolved samples and, unless a tool also takes them, bulk profiles."""
    if "deconvolution" in adata.uns:
        raise ValueError(
            f"`ph.{tool}` needs single cells, but these are deconvolved bulk samples. Their shares can be mapped with "
            "`ph.tl.emd` and `ph.tl.specimen_map`, and tested with `ph.tl.differential_abundance`."
        )
    if not or_profiles and str(adata.uns.get("scale")) in ("linear", "log2", "z-score"):
        raise ValueError(
            f"`ph.{tool}` needs single cells, but `uns['scale']` marks these as bulk profiles. Estimate their "
            "composition with `ph.tl.deconvolve`, against cells or a table of genes × types."
        )
