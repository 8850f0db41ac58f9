"""At least 5M steps through convert and materialize on a Dask cluster of two workers, and then a full-sized plan.

    uv run python -m benchmarks.capacity dqn/Boxing/1

The run is linked as often as it takes, as several runs of one game. The encoder is the default one, briefly trained.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import phistore
from benchmarks.measuring import cli, peak_megabytes, report

STEPS = 5_000_000
CLUSTER = Path(__file__).parent.parent / "infra/dask-cluster.sh"


def workers_peak(state):
    return max(peak_megabytes(int(path.read_text())) for path in state.glob("worker-*.pid"))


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
            job = cli(*line, "--json", "--", "--runner", "DaskRunner", "--dask_client_address", address)
            steps, took, size = job.value["steps"], job.seconds, job.value["bytes"]
            report(line[0], steps, took, steps / took, size / steps, job.megabytes, workers_peak(scratch / "dask"))
    finally:
        subprocess.run([CLUSTER, "stop"], check=True)
    job = cli("lcb", "big:f", "--name", "plan", "--json")
    report("lcb, locally", job.value["transitions"], job.seconds, "", "", job.megabytes, "")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).absolute(), Path(folder))
