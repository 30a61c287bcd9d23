"""Draw the README's figure."""

from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

import scphemd as ph

adata = ph.datasets.melanoma()
ph.tl.phemd(adata, "specimen", mask_var="phemd_selected", n_subtypes=10, n_states=None, ground="phate")
figure, axes = plt.subplots(1, 3, figsize=(14, 3.8), layout="constrained")
sc.pl.embedding(adata, "phemd_phate", color="phemd_subtype", size=14, legend_loc=None, ax=axes[0], show=False)
axes[0].set(title="Cells, by subtype", xlabel="PHATE 1", ylabel="PHATE 2")
ph.pl.specimen_map(adata, ax=axes[1]).set_title("Biopsies")
ph.pl.composition(adata, ax=axes[2]).set_title("Composition")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
