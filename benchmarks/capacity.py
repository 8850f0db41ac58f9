"""At least 5M steps through convert and materialize on a Dask cluster of two workers, and then a full-sized plan.

    uv run python -m benchmarks.capacity dqn/Boxing/1

The run is linked as often as it takes, as several runs of one game. The encoder is the default one, briefly trained.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import phistore
from benchmarks.measuring import cli, report

STEPS = 5_000_000
CLUSTER = Path(__file__).parent.parent / "infra/dask-cluster.sh"


def workers_peak(state):
    statuses = (Path(f"/proc/{path.read_text().strip()}/status").read_text() for path in state.glob("worker-*.pid"))
    return max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) / 1000


def main(run, scratch):
    dry = phistore.convert(run, dry_run=True)
    (scratch / dry["environment"]).mkdir()
    for number in range(-(-STEPS // dry["steps"])):
        (scratch / dry["environment"] / str(number + 1)).symlink_to(run)
    os.environ |= {"PHISTORE_HOME": str(scratch / "store"), "PHISTORE_DASK": str(scratch / "dask")}
    address = subprocess.run([CLUSTER, "start"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    report("job", "steps", "seconds", "steps/s", "bytes a step", "driver's MB", "a worker's MB so far")
    try:
        for line in (
            ("convert", scratch / dry["environment"], "--name", "big"),
            ("materialize", "big", "--encoder", "f"),
        ):
            if line[0] == "materialize":
                phistore.train("big", name="f", steps=20, xla=False)
            took, peak, out = cli(*line, "--json", "--", "--runner", "DaskRunner", "--dask_client_address", address)
            steps, size = (json.loads(out)[key] for key in ("steps", "bytes"))
            report(line[0], steps, took, steps / took, size / steps, peak, workers_peak(scratch / "dask"))
    finally:
        subprocess.run([CLUSTER, "stop"], check=True)
    took, peak, out = cli("lcb", "big:f", "--name", "plan", "--json")
    report("lcb, locally", json.loads(out)["transitions"], took, "", "", peak, "")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).absolute(), Path(folder))
