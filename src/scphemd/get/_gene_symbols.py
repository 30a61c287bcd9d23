"""Translating any kind of gene name into the present symbol."""

from collections.abc import Iterable
from typing import Literal

import pandas as pd

from scphemd._data.columns import text_array
from scphemd._data.genes import comparable, logger
from scphemd._utils import check_choice, listed
from scphemd._utils.cache import cached

type Species = Literal["human", "mouse"]

NCBI = "https://ftp.ncbi.nlm.nih.gov/gene/DATA/GENE_INFO/Mammalia"
_FILES = {"human": ("Homo_sapiens.gene_info.gz", "9606"), "mouse": ("Mus_musculus.gene_info.gz", "10090")}


def gene_symbols(names: Iterable[str], table: pd.DataFrame | Species) -> pd.Series:
    """Translate Ensembl ids, Entrez ids and former symbols into present symbols.

    Tools match genes through any column of `var`, so store the result there, for the bulk and the reference alike. A
    name stays as it is if the table lacks it, gives it to several genes, or gives it a symbol that `names` also has.

    Parameters
    ----------
    names
        Genes, such as `adata.var_names`. Letter case, Ensembl's versions and R's spelling do not matter.
    table
        A row for each gene. The first column has the present symbol, and the others any other names, the most trusted
        first; separate several with `|` or a comma. `"human"` and `"mouse"` download NCBI's table once, into the folder
        that ``SCPHEMD_CACHE`` names or else the user's cache folder, and work offline from then on.

    Returns
    -------
    The symbol of each distinct name.

    Examples
    --------
    >>> import pandas as pd, scphemd as ph
    >>> table = pd.DataFrame({"symbol": ["JPT1", "CD19"], "entrez": [51155, 930], "former": ["HN1|ARM2", None]})
    >>> ph.get.gene_symbols(["HN1", "930", "ACTB"], table).tolist()
    ['JPT1', 'CD19', 'ACTB']
    """
    if isinstance(names, str | pd.DataFrame):
        raise TypeError("`names` must be a list of genes, such as `adata.var_names` or `bulk.columns`.")
    if not isinstance(table, pd.DataFrame):
        check_choice("table", table, Species)
        table = _ncbi_table(table)
    if table.shape[1] < 2:
        raise ValueError("`table` needs a column of symbols and one of other names. For an index, use `reset_index()`.")
    given = pd.Index(list(names)).unique()
    written = pd.Index(text_array(given), dtype=str)
    keys = comparable(written)
    found = _dictionary(table).reindex(keys)
    if found.isna().all():
        raise ValueError(f"`table` has none of the genes {listed(written, 3)}. Check its species and its columns.")
    targets = comparable(pd.Index(found.fillna(""), dtype=str))
    # Renaming a gene to a symbol that is there already would have the two summed.
    is_kept = (targets == "") | (targets.isin(keys) & (targets != keys))
    logger.info("%d of %d genes have no symbol of their own in the table.", is_kept.sum(), len(keys))
    return pd.Series(written.where(is_kept, found.to_numpy()), given, name="symbol")


def _dictionary(table: pd.DataFrame) -> pd.Series:
    """Return the symbol of each comparable name, or "" if the first column that has it gives it several."""
    # A column of Entrez ids with gaps is read as floats.
    text = table.convert_dtypes().astype("string").set_axis(range(table.shape[1]), axis=1).dropna(subset=0)
    pairs = text.set_index(text[0].rename("symbol")).melt(var_name="column", value_name="name", ignore_index=False)
    pairs = pairs.dropna().assign(name=lambda rows: rows["name"].str.split(r"[|,]")).explode("name").reset_index()
    pairs["name"] = comparable(pd.Index(pairs["name"], dtype=str))
    pairs = pairs[(pairs["name"] != "") & (pairs["column"] == pairs.groupby("name")["column"].transform("min"))]
    symbols = pairs.groupby("name")["symbol"]
    return symbols.first().where(symbols.nunique() == 1, "")


def _ncbi_table(species: Species) -> pd.DataFrame:
    name, taxon = _FILES[species]
    genes = pd.read_csv(cached(f"{NCBI}/{name}", None), sep="\t", dtype=str, na_values="-", keep_default_na=False)
    genes = genes[genes["#tax_id"] == taxon]  # the file has subspecies too
    ensembl = genes["dbXrefs"].fillna("").str.findall(r"Ensembl:(\w+)").str.join("|")
    # NCBI's own symbols of mitochondrial genes lack the "MT-".
    symbols = genes["Symbol_from_nomenclature_authority"].fillna(genes["Symbol"])
    return pd.concat([symbols, genes["GeneID"], ensembl, genes["Symbol"], genes["Synonyms"]], axis=1)
