"""Map a cohort of specimens, find a cocktail in a drug screen, print a summary and write figures to `figures/`.

With no arguments it runs on simulated data. `quickstart.py cells.h5ad specimen` maps your own cells, with no screen.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import scanpy as sc

import scphemd as ph

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cells", nargs="?", type=Path, help="an h5ad file with transformed values")
parser.add_argument("specimen_key", nargs="?", default="specimen", help="the column that names the specimens")
parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for the figures")
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)


def save(ax: plt.Axes, name: str) -> None:
    """Write a figure and close it."""
    ax.figure.savefig(arguments.out / f"{name}.png", dpi=150, bbox_inches="tight")
    plt.close(ax.figure)


adata = ad.read_h5ad(arguments.cells) if arguments.cells else ph.datasets.branching()
ph.tl.phemd(adata, arguments.specimen_key)
specimens = ph.get.specimens(adata)

origin = arguments.cells or "Simulated tree"
print(f"{origin}: {adata.n_obs:,} cells, {specimens.n_obs} specimens, {specimens.n_vars} subtypes")
for group, shares in specimens.to_df().groupby(specimens.obs["phemd_group"]):
    names = ", ".join(shares.index[:10]) + (", ..." if len(shares) > 10 else "")
    print(f"  {group}: most cells in {shares.mean().idxmax()} ({shares.mean().max():.0%}); {names}")

save(sc.pl.embedding(adata, "phemd_phate", color="phemd_subtype", show=False), "cells")
save(ph.pl.subtype_heatmap(specimens), "subtypes")
save(ph.pl.specimen_map(specimens), "specimen_map")
save(ph.pl.composition(specimens), "composition")
save(ph.pl.emd_heatmap(specimens), "distances")
save(ph.pl.cell_yield(specimens), "cell_yield")

if not arguments.cells and not find_spec("harmonypy"):
    print("The screen is skipped: it aligns batches with harmonypy, which has no wheel for Windows.")
elif not arguments.cells:
    cells = ph.datasets.cell_line()
    ph.pp.recipe_premnas(cells, batch_key="clone")
    ph.tl.archetypes(cells)
    ph.tl.subpopulations(cells)
    ph.tl.signature(cells, "subpopulation")
    wells = ph.tl.deconvolve(ph.datasets.screen(), cells)  # a real screen comes from ph.io.read_lincs
    effects = ph.tl.susceptibility(wells)
    cocktail = ph.tl.cocktail(effects)

    print(f"Simulated screen: {wells.n_obs} wells, {effects.n_obs} conditions, {effects.n_vars} subpopulations")
    for condition, roles in cocktail[["kills", "depletes"]].iterrows():
        print(f"  {condition}: {'; '.join(f'{role} ' + ', '.join(names) for role, names in roles.items() if names)}")
    for name, row in ph.get.resistance(effects).query("status in ['resistant', 'undetectable']").iterrows():
        print(
            f"  {name} is {row.status}: {row.n_ruled_out} of {row.n_ruled_out + row.n_hidden} drugs rule out its loss"
        )

    save(ph.pl.susceptibility(effects), "susceptibility")
    save(ph.pl.dose_response(effects, cocktail["perturbation"].iloc[0]), "dose_response")
    save(ph.pl.gene_evidence(effects, cocktail.index[0], cocktail["adds"].iloc[0][0]), "gene_evidence")
    save(ph.pl.cocktail(effects, cocktail), "cocktail")

print(f"Figures are in {arguments.out}/")
