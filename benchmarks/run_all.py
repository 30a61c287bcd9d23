"""Rerun every figure that the docs quote, each script in a process of its own. Name scripts to run only those."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SCRIPTS = sorted(path.stem for path in HERE.glob("*.py") if path.stem not in ("run_all", "common"))

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SCRIPTS):
        sys.exit(f"There is no benchmark {', '.join(sorted(unknown))}. Choose from: {', '.join(SCRIPTS)}.")
    failed = []
    for name in sys.argv[1:] or SCRIPTS:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, HERE / f"{name}.py"]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
