"""Time archetypal analysis at all levels against the PyPI package `archetypes` at one.

Run ``python benchmarks/archetypes_speed.py``. It needs uv, which gives that package an environment of its own.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from scphemd._core.archetypes.archetypal import fit_levels, successive_projections
from scphemd._core.archetypes.simplex import simplex_weights

N_CELLS, N_COMPONENTS, COUNTS = 12_730, 50, range(2, 31)

REFERENCE = """
import json, sys, time, warnings
import archetypes, numpy

warnings.simplefilter("ignore")
points = numpy.load(sys.argv[1])
wall, cpu = time.perf_counter(), time.process_time()
fit = archetypes.AA(10, max_iter=50, random_state=0).fit(points)
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps([archetypes.__version__, wall, cpu, int(fit.n_iter_), fit.archetypes_.tolist()]))
"""


def simulate(n_cells, n_genes=600, n_clusters=10):
    """Return principal components of clustered, overdispersed counts, each cell scaled to unit L1 norm."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(n_clusters, n_genes)) * (rng.random((n_clusters, n_genes)) < 0.2)
    profiles = np.exp(rng.normal(size=n_genes) + effects)
    profiles /= profiles.sum(axis=1, keepdims=True)
    clusters = rng.choice(n_clusters, n_cells, p=rng.dirichlet(np.full(n_clusters, 4.0)))
    means = profiles[clusters] * rng.lognormal(7, 0.3, (n_cells, 1))
    counts = rng.poisson(means * rng.gamma(4, 1 / 4, means.shape))
    logged = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    logged -= logged.mean(axis=0)
    points = logged @ np.linalg.eigh(logged.T @ logged)[1][:, : -N_COMPONENTS - 1 : -1]
    return points / np.abs(points).sum(axis=1, keepdims=True)


def report(name, points, wall, cpu, n_iterations, archetypes):
    # Both sides are scored with the best weights for their archetypes.
    errors = points - simplex_weights(points, archetypes) @ archetypes
    residual = np.linalg.norm(errors) / np.linalg.norm(points - points.mean(axis=0))
    print(f"| {name} | {len(points):,} | {wall:.1f} | {cpu:.1f} | {n_iterations} | {residual:.5f} |", flush=True)


def time_ours(points):
    wall, cpu = time.perf_counter(), time.process_time()
    levels = fit_levels(points, successive_projections(points, max(COUNTS))[0], COUNTS)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    level = levels[COUNTS.index(10)]
    report("scphemd, k = 2 to 30", points, wall, cpu, level.n_iterations, level.archetypes)


def time_reference(points):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.npy"
        np.save(path, points)
        command = ["uv", "run", "--isolated", "--no-project", "--with", "archetypes", "python", "-c", REFERENCE, path]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder).stdout
    version, wall, cpu, n_iterations, archetypes = json.loads(output.splitlines()[-1])  # A banner comes first.
    report(f"archetypes {version}, k = 10", points, wall, cpu, n_iterations, np.array(archetypes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[N_CELLS, 10 * N_CELLS], help="sizes to time")
    sizes = parser.parse_args().cells
    simplex_weights(np.eye(2), np.eye(2))  # Compile before timing.
    print("| Method | Cells | Wall (s) | CPU (s) | Iterations at k = 10 | Residual at k = 10 |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    time_reference(simulate(sizes[0]))
    for size in sizes:
        time_ours(simulate(size))
