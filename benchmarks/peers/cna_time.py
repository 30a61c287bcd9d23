"""Print the CPU seconds that `cna` takes on an h5ad file, with its graph. `regions.py` runs this in its environment."""

import sys
import time

import anndata as ad
import cna
import scanpy as sc

cells = ad.read_h5ad(sys.argv[1])
labels = cells.obs.groupby("specimen", observed=True)["label"].first().astype("category").cat.codes.astype(float)
sc.pp.neighbors(cells[::5].copy(), use_rep="X")  # compiles
start = time.process_time()
sc.pp.neighbors(cells, use_rep="X")
cna.tl.association(cells, labels, "specimen", Nnull=999)
print(time.process_time() - start)
