"""Print every figure beside its baseline: run.py [WORD...] runs those whose name has a WORD.

A benchmark is a function `bench_*` in a module `bench_*.py` here that yields Figures.
"""

import importlib
import sys
from pathlib import Path

from harness import Unavailable


def benchmarks():
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        for name, function in vars(importlib.import_module(path.stem)).items():
            if name.startswith("bench_"):
                yield f"{path.stem}.{name}", function


def main(words):
    print("| Figure | emu | Baseline | Ratio | Goal |\n|---|---|---|---|---|")
    missed = False
    for name, function in benchmarks():
        if words and not any(word in name for word in words):
            continue
        try:
            for figure in function():
                goal = f"≤ {figure.at_most:.3g}" if figure.at_most else ""
                goal += f"≥ {figure.at_least:.3g}" if figure.at_least else ""
                goal += "" if figure.holds else " (missed)"
                missed |= not figure.holds
                cells = (figure.name, figure.ours, figure.peer, f"{figure.ratio:.2f}", goal)
                print(f"| {' | '.join(cells)} |", flush=True)
        except Unavailable as reason:
            print(f"| {name} | not run: {reason} | | | |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
