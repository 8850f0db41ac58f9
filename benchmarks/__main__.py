"""Time every stage beside its peer. Prints the tables of docs/performance.md, and draws its chart."""

import argparse
import itertools
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.inputs import RECORDINGS, SIZES, Case
from benchmarks.measuring import figure
from benchmarks.results import draw, print_tables
from benchmarks.stages import STAGES

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
games = sorted(path.stem for path in RECORDINGS.iterdir())
parser.add_argument("--games", nargs="+", choices=games, default=["pong", "boxing", "qbert"])
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=[*SIZES])
parser.add_argument("--stages", nargs="*", choices=STAGES, default=[*STAGES], help="others keep their last figures")
parser.add_argument("--work", type=Path, default=Path("benchmark-data"), help="for inputs and results; about 15 GB")
options = parser.parse_args()

path = options.work / "results.json"
results = json.loads(path.read_text()) if path.exists() else {}
for game, size in itertools.product(options.games, options.sizes):
    case = Case(game, size, options.work.absolute())
    for stage in options.stages:
        rows = [*STAGES[stage](case)]
        for row in rows:
            print(
                f"{game}, {size}: {row.what}: {figure(row.ours)} {row.unit}; peer {figure(row.peer)}", file=sys.stderr
            )
        results.setdefault(stage, {}).setdefault(size, {})[game] = [*map(asdict, rows)]
        path.write_text(json.dumps(results, indent=1))
print_tables(results)
draw(results, options.work / "performance.svg")
