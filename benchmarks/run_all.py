"""Rerun every figure that the docs quote, each script in a process of its own.

What a script prints is kept under the commit that it ran on, so an interrupted run goes on where it stopped.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
SCRIPTS = sorted(path.stem for path in HERE.glob("*.py") if path.stem not in ("run_all", "common"))


def git(*arguments):
    return subprocess.run(
        ["git", *arguments], cwd=HERE.parent, capture_output=True, text=True, check=True
    ).stdout.strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=SCRIPTS, help="by default, all")
    names, failed = parser.parse_args().names or SCRIPTS, []
    code = ("--", "src", "tests", "benchmarks")
    is_edited = bool(git("status", "--porcelain", *code))
    folder = HERE / "results" / ("uncommitted" if is_edited else git("log", "-1", "--format=%h", *code))
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if is_edited or not (folder / f"{name}.md").exists():
            start = time.perf_counter()
            run = subprocess.run([sys.executable, HERE / f"{name}.py"], stdout=subprocess.PIPE, encoding="utf-8")
            if run.returncode:
                failed.append(name)
                continue
            title = f"## {name} ({time.perf_counter() - start:.0f} s)"
            (folder / f"{name}.md").write_text(f"{title}\n\n{run.stdout}", encoding="utf-8")
        print((folder / f"{name}.md").read_text(encoding="utf-8"), flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
