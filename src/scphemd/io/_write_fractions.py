"""Writing fractions as CIBERSORTx does."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._storage.matrix import dense, expression
from .._storage.messages import listed
from ._files import PathLike
from ._write_table import write_table

# Each column, and the columns of `obs` that fill it, best first.
_QUALITY = {"P-value": ("nusvr_pvalue",), "Correlation": ("nusvr_r", "fit_r"), "RMSE": ("nusvr_rmse", "fit_rmse")}


def write_fractions(specimens: AnnData, path: PathLike, *, escape: bool = True) -> None:
    """Write fractions in the layout of CIBERSORTx's results: Mixture, the types, P-value, Correlation and RMSE.

    After ν-SVR the last three are `nusvr_pvalue`, `nusvr_r` and `nusvr_rmse`. After another method there is no p-value,
    and the others are `fit_r` and `fit_rmse`, which are of logs and so not comparable with CIBERSORTx's. What
    `specimens` lacks is left empty.

    Parameters
    ----------
    specimens
        Samples × types, as from :func:`scphemd.tl.deconvolve`.
    path, escape
        As in :func:`write_table`.

    Examples
    --------
    >>> import pathlib, tempfile, anndata as ad, pandas as pd, scphemd as ph
    >>> specimens = ad.AnnData(pd.DataFrame({"B": [0.25], "T": [0.75]}, ["blood"]))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ph.io.write_fractions(specimens, path := pathlib.Path(folder, "fractions.csv"))
    ...     print(path.read_text().strip())
    Mixture,B,T,P-value,Correlation,RMSE
    blood,0.25,0.75,,,
    """
    if not isinstance(specimens, AnnData):
        raise TypeError(f"`specimens` must be an AnnData, not a {type(specimens).__name__}. Use `io.write_table`.")
    if taken := [name for name in specimens.var_names if name in ("Mixture", *_QUALITY)]:
        raise ValueError(f"The layout has its own columns {listed(taken)}. Rename those types in `var_names`.")
    values = expression(specimens).read(slice(0, specimens.n_obs))
    values = dense(values, np.float32 if values.dtype == np.float32 else np.float64)
    if (values < 0).any() or (values.sum(axis=1) > 1.001).any():
        raise ValueError(
            "`specimens.X` does not hold fractions. Pass the result of `tl.deconvolve` or `get.specimens`, "
            "or write other values with `io.write_table`."
        )
    table = pd.DataFrame(values, pd.Index(specimens.obs_names, name="Mixture"), specimens.var_names)
    quality = {
        name: next((np.asarray(specimens.obs[key]) for key in keys if key in specimens.obs), np.nan)
        for name, keys in _QUALITY.items()
    }
    write_table(table.assign(**quality), path, escape=escape)
