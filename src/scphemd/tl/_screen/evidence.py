"""What a screen's test needs of the genes, kept in the companion of a deconvolution."""

from anndata import AnnData

from scphemd._data.bulk import Profiles
from scphemd._data.genes import SharedGenes
from scphemd._results import TypeProfiles


def keep_genes(
    specimens: AnnData, bulk: AnnData, profiles: Profiles, signature: TypeProfiles, genes: SharedGenes
) -> None:
    """Store the wells' values and the signature on the genes that the test uses."""
