"""The tests beside limma, voom and adonis2, on the same sums and distances. Needs R with limma, edgeR and vegan."""

import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import markdown
from scipy.stats import false_discovery_control
from scores import DATA

import scphemd as ph
from scphemd._core.stats.measures import Means
from scphemd._core.stats.model import TermColumns, indicators, model_of
from scphemd._core.stats.moderated import moderated_fit, row_variances


def in_r(job, *options, **tables):
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            pd.DataFrame(table).to_csv(Path(folder, f"{name}.csv"))
        subprocess.run(
            ["Rscript", Path(__file__).parent / "peers" / "standard_tests.R", job, folder, *options], check=True
        )
        return pd.read_csv(path, index_col=0) if (path := Path(folder, "result.csv")).exists() else None


def limma():
    """Test the mean markers of bcrxl's specimens, with the same weights on both sides."""
    cells = ad.read_h5ad(DATA / "cohorts" / "bcrxl.h5ad")
    groups = cells.to_df().astype(float).groupby(cells.obs["specimen"].to_numpy())
    obs = cells.obs.groupby(cells.obs["specimen"].to_numpy())[["donor", "label"]].first().astype(str)
    means = Means(groups.mean().to_numpy(), groups.size().to_numpy(), groups.var().mean().to_numpy())
    donors, labels = (pd.factorize(obs[name], sort=True)[0] for name in ("donor", "label"))
    model = model_of(TermColumns(indicators(labels)[:, 1:], labels), np.empty((len(obs), 0)), donors, None)
    ours = moderated_fit(means, model, np.ones((1, 1))).tests(0.95)
    weights = np.tile(1 / row_variances(means, model)[0], cells.n_vars)
    codes = obs.assign(donor=[f"d{code}" for code in donors], label=[f"l{code}" for code in labels])
    theirs = in_r("limma", specimens=codes, values=means.values, weights=weights)
    return pd.Series({name: f"{np.abs(ours[name][0] / theirs[name] - 1).max():.0e}" for name in theirs}).to_frame(
        "Largest relative difference from limma"
    )


def voom(n_draws=8):
    """Interferon's cells in three broad types, found with the conditions aligned."""
    cells, rng, rows = ad.read_h5ad(DATA / "studies" / "interferon.h5ad"), np.random.default_rng(0), []
    cells.var_names = [f"g{number}" for number in range(cells.n_vars)]  # R would rewrite some names
    ph.tl.phemd(cells, "specimen", batch_key="label", n_subtypes=3, key_added="broad")
    cells.obs["label"], donors = cells.obs["label"].astype(str), np.asarray(cells.obs["donor"].unique())
    ph.tl.phemd(cells, "specimen", subtype_key="broad_subtype")
    counts = cells.to_df("counts")
    for chosen in [donors, *(rng.choice(donors, 3, replace=False) for _ in range(n_draws))]:
        cells.obs["part"] = cells.obs["label"].where(cells.obs["donor"].isin(chosen))
        ours = ph.tl.differential_state(cells, "part", unit="donor", layer="counts").set_index(["subtype", "feature"])
        row = {"donors": len(chosen), "scphemd": ours.query("qvalue <= 0.05").index.unique("feature").size}
        for name in ("filterByExpr", "the same genes"):
            tables = {}
            for subtype, own in cells.obs.dropna(subset="part").groupby("broad_subtype", observed=True):
                own = own[own.groupby("specimen", observed=True)["donor"].transform("size") >= 3]
                own = own[own.groupby("donor", observed=True)["label"].transform("nunique") == 2]
                if own["donor"].nunique() > 1:
                    sums = counts.loc[own.index].groupby(own["specimen"].astype(str)).sum()
                    obs = own.groupby(own["specimen"].astype(str))[["donor", "label"]].first().astype(str)
                    obs = obs.assign(donor="d" + obs["donor"], depth=sums.sum(axis=1))
                    genes = sums.columns if name == "filterByExpr" else ours.loc[subtype].dropna(subset="t").index
                    tables[subtype] = in_r("voom", name, specimens=obs, values=sums[genes]) if len(genes) else None
            theirs = pd.concat(tables)
            row[f"voom, {name}"] = theirs[false_discovery_control(theirs["pvalue"]) <= 0.05].index.unique(1).size
        both = ours.reindex(theirs.index)
        rows.append(row | {f"r of {name}": both[name].corr(theirs[name]) for name in ("effect", "t")})
    return pd.DataFrame(rows).groupby("donors").mean()


def adonis2():
    cells, rng = ad.read_h5ad(DATA / "studies" / "hvtn.h5ad"), np.random.default_rng(0)
    ph.tl.phemd(cells, "specimen")
    specimens = ph.get.specimens(cells)
    specimens.obs["run"], specimens.obs["age"] = rng.choice(list("abc"), 48, p=[0.6, 0.2, 0.2]), rng.normal(size=48)
    options = {"equal_spread": True, "rarefy": False, "n_permutations": 9999, "unit": None}
    ours = ph.tl.permanova(specimens, ["run", "age", "label"], **options)
    theirs = in_r("adonis2", specimens=specimens.obs, values=specimens.obsp["emd"]).dropna()
    return ours[theirs.columns].join(theirs, rsuffix=", adonis2").sort_index(axis=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if shutil.which("Rscript") is None:
        sys.exit(
            "Install R with limma, edgeR and vegan. Debian has them as r-bioc-limma, r-bioc-edger and r-cran-vegan."
        )
    for section, digits in ((limma, 0), (voom, 2), (adonis2, 4)):
        print(markdown(section(), digits), end="\n\n", flush=True)
