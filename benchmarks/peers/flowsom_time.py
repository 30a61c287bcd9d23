"""CPU seconds of `tl.phemd` and of FlowSOM on half a million simulated cells, after a small run that compiles each.

Run with `uv run --with flowsom benchmarks/peers/flowsom_time.py`.
"""

import sys
import time
from pathlib import Path

from flowsom.models import FlowSOMEstimator

sys.path.append(str(Path(__file__).parents[1]))
from phemd_scale import default_phemd, in_memory


def self_organising_map(cells):
    # The clustering alone: the summaries of `flowsom.FlowSOM` fail with pandas 3.
    FlowSOMEstimator(n_clusters=30, seed=0).fit_predict(cells.X)


if __name__ == "__main__":
    for run in (default_phemd, self_organising_map):
        run(in_memory(10, 200))
        cells = in_memory(100, 5000)
        start = time.process_time()
        run(cells)
        print(f"{run.__name__}: {time.process_time() - start:.1f} s")
