"""Real flow data with the gates that their authors drew."""

import numpy as np
import pandas as pd
from scores import DATA

import scphemd as ph

ACTIVATION = pd.DataFrame(
    {
        "channel": ["Alexa Fluor 488-A", "PE-A", "7-AAD-A", "Alexa Fluor 647-A", "Alexa Fluor 700-A", "APC-Cy7-A"],
        "marker": ["CD8", "Va2", "CD69", "CD44", "CD4", "CD11c"],
        "role": "lineage",
    }
)
ACTIVATION.loc[6] = "Alexa Fluor 405-A", "Hoechst", "viability"


def with_gates(cells, folder, populations):
    """Add a column for each gate, and `truth`: the last of the populations that holds each event, or "other"."""
    gates = pd.read_csv(DATA / "gated" / folder / "truth.csv.gz")
    if cells.obs["file"].nunique() > 1:
        names = gates["file"].str.removesuffix(".fcs") + gates.groupby("file").cumcount().map("_{}".format)
        gates = gates.set_axis(names).loc[cells.obs_names]
    cells.obs = cells.obs.join(gates.drop(columns="file").set_axis(cells.obs_names))
    cells.obs["truth"] = np.select([cells.obs[name] for name in populations[::-1]], populations[::-1], "other")
    return cells


def activation(within=None):
    """Mouse T cells and dendritic cells in 33 wells, at four doses of antigen."""
    cells = ph.io.read_fcs(DATA / "gated" / "activation", panel=ACTIVATION)
    doses = pd.read_csv(DATA / "gated" / "activation" / "metadata.csv", index_col="file")["OVA_Conc"]
    cells.obs["dose"] = doses.reindex(cells.obs["file"]).to_numpy()
    with_gates(
        cells, "activation", ["Dendritic Cells", "CD4 T Cells", "CD8 T Cells", "CD69+ CD4 T Cells", "CD69+ CD8 T Cells"]
    )
    return cells if within is None else cells[cells.obs[within]].copy()


def lymphocytes():
    """Mouse lymphocytes of one file, dealt into four specimens."""
    panel = pd.DataFrame({"channel": ["CD8", "TCRyd", "TCRb", "NK1/1", "CD4", "CD19", "CD3"]})
    cells = ph.io.read_fcs(DATA / "fcs" / "instruments" / "flowsom__68983.fcs", panel=panel)
    cells.obs["specimen"] = (np.arange(cells.n_obs) % 4).astype(str)
    with_gates(
        cells,
        "flowsom",
        ["NK cells", "NK T cells", "B cells", "gd T cells", "CD4 T cells", "CD8 T cells", "DN T cells"],
    )
    return cells[cells.obs["Singlets2"]].copy()


def omip021(within=None):
    """Human blood of two donors."""
    cells = with_gates(ph.io.read_fcs(DATA / "gated" / "omip021"), "omip021", ["CD4+"])
    return cells if within is None else cells[cells.obs[within]].copy()


def mean_f1(subtypes, truth):
    """Average the gates' F1, with each subtype standing for its commonest gate."""
    counts = pd.crosstab(np.asarray(subtypes), np.asarray(truth))
    called = counts.groupby(counts.idxmax(axis=1)).sum().reindex(counts.columns, fill_value=0)
    return float((2 * np.diag(called) / (called.sum(axis=0) + called.sum(axis=1))).drop("other").mean())
