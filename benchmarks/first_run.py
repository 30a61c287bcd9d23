"""CPU seconds of the first `tl.deconvolve` and of the quickstart in fresh processes, with and without numba's cache.

Name other checkouts of the project as arguments to time them too.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import markdown

DECONVOLVE = """
import time, scphemd as ph
cells, wells = ph.datasets.cell_line(), ph.datasets.screen()
ph.tl.signature(cells, "true_subpopulation")
start = time.process_time()
ph.tl.deconvolve(wells, cells)
print(time.process_time() - start)
"""


def run(checkout, cache, *arguments):
    """Return what a new process prints, and the CPU seconds that it takes."""
    environment = {**os.environ, "PYTHONPATH": str(checkout / "src"), "NUMBA_CACHE_DIR": cache, "MPLBACKEND": "Agg"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.check_output([sys.executable, "-W", "ignore", *arguments], env=environment, cwd=cache)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return printed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def seconds(checkout):
    times = {}
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for state in ("empty cache", "compiled"):
            times[f"deconvolve, {state}"] = float(run(checkout, first, "-c", DECONVOLVE)[0])
            times[f"quickstart, {state}"] = run(checkout, second, checkout / "notebooks" / "quickstart.py")[1]
    return times


if __name__ == "__main__":
    checkouts = {"this checkout": Path(__file__).parents[1], **{name: Path(name) for name in sys.argv[1:]}}
    print(markdown(pd.DataFrame({name: seconds(path.resolve()) for name, path in checkouts.items()}).sort_index(), 1))
