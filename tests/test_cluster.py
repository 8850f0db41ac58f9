"""The Beam jobs on a real Dask scheduler with two worker processes, and Dataflow's graph with no network."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import phistore
from tests.conftest import ROOT, cli, command, own_environment, without_network
from tests.s3_server import free_ports
from tests.writers import play, write_dopamine


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    state = tmp_path_factory.mktemp("dask")
    environment = os.environ | {"PHISTORE_DASK": str(state), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    script = ROOT / "infra/dask-cluster.sh"
    address = subprocess.run([script, "start"], env=environment, capture_output=True, text=True, check=True).stdout
    yield state, ["--runner", "DaskRunner", "--dask_client_address", address.strip()]
    subprocess.run([script, "stop"], env=environment, check=True)
    assert not list(state.glob("*.pid"))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs") / "Pong"
    write_dopamine(folder, play([1500] * 16), 1000)
    return folder


def executed(flags):
    from distributed import Client

    with Client(flags[-1]) as client:
        return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_each_job_gives_the_local_result_and_uses_both_workers(cluster, logs, tmp_path):
    flags, ids = cluster[1], []
    for store, beam in ((tmp_path / "local", []), (tmp_path / "dask", flags)):
        before = executed(flags)
        made = [phistore.convert(logs, beam_args=beam, store=store)]
        assert all((count > before[worker]) == bool(beam) for worker, count in executed(flags).items())
        phistore.train("pong", name="f", steps=0, embedding=8, features=32, store=store)
        made.append(phistore.materialize("pong", encoder="f", layout="expanded", beam_args=beam, store=store))
        made.append(phistore.lcb("pong:f", name="plan", gamma=0.5, beam_args=beam, store=store))
        ids.append([(one["id"], phistore.Store(store).artifact(one["ref"]).files) for one in made])
    assert ids[0] == ids[1] and len(before) == 2


def test_a_workers_error_reads_as_it_does_locally(cluster, tmp_path):
    write_dopamine(tmp_path / "Pong", play([1500] * 2), 1000)
    damaged = tmp_path / "Pong/$store$_observation_ckpt.1.gz"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    near, far = (cli("convert", "Pong", "--", *flags, cwd=tmp_path) for flags in ([], cluster[1]))
    assert near.stderr.splitlines()[-1] == far.stderr.splitlines()[-1] and "is cut short" in far.stderr
    assert far.returncode == 1 and "Traceback" not in far.stderr


def test_killing_a_worker_loses_nothing(cluster, logs, tmp_path):
    worker = int((cluster[0] / "worker-1.pid").read_text())
    job = subprocess.Popen(command("convert", logs, "--json", "--", *cluster[1]), cwd=tmp_path, stdout=subprocess.PIPE)
    while job.poll() is None and not any(tmp_path.glob("phistore-data/work/*/*/receipts/*.json")):
        time.sleep(0.002)
    os.kill(worker, signal.SIGKILL)
    finished = len(list(tmp_path.glob("phistore-data/work/*/*/receipts/*.json")))
    made = json.loads(job.communicate()[0])
    assert 0 < finished < len(made["sources"][0]["checkpoints"]) and len(executed(cluster[1])) == 1
    assert made["id"] == phistore.convert(logs, store=tmp_path / "local")["id"]
    assert phistore.verify(store=tmp_path / "phistore-data")["ok"]


def test_an_absent_scheduler_is_named(logs, tmp_path):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--runner=DaskRunner", f"--dask_client_address={address}", "--dask_connection_timeout=1"]
    result = cli("convert", logs, "--", *flags, cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and address in result.stderr


def test_a_local_run_opens_no_socket(logs, tmp_path):
    """The kernel's list is read from inside each task, in a namespace that has no other sockets."""
    script = f"""
import glob, phistore
from phistore.pipelines import convert_tasks
run, seen = convert_tasks.PartToChunks.run, []
def watched(*args):
    seen.append(sum(len(open(path).readlines()) - 1 for path in glob.glob("/proc/net/tcp*")))
    return run(*args)
convert_tasks.PartToChunks.run = watched
phistore.convert({str(logs)!r}, last=3000)
print(len(seen) > 1, max(seen))
"""
    result = subprocess.run([*without_network(), sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert result.stdout == b"True 0\n", result.stderr


def test_dataflow_accepts_the_graph_in_a_dry_run(logs, tmp_path):
    """In a namespace with no network, so the made-up bucket is never looked for."""
    prefix, python = without_network(), own_environment(tmp_path / "env", "dataflow")
    flags = "--runner=DataflowRunner --project=example-project --region=us-central1 --temp_location=gs://example/temp"
    flags = [*flags.split(), "--sdk_container_image=example.invalid/worker", "--dry_run=True"]
    script = f"""
import apache_beam as beam
from phistore.errors import HandedOver
from phistore.featurestore.places import locate
from phistore.pipelines.beam import Beam
from phistore.pipelines.tasks import Worker
run, results = beam.Pipeline.run, []
beam.Pipeline.run = lambda *args, **options: results.append(run(*args, **options)) or results[-1]
try:
    Beam(None, {flags})(Worker(locate("gs://example/store/work"), None), range(5))
except HandedOver as notice:
    print(notice, [one.unique_name for one in results[0].job.proto_pipeline.components.transforms.values()])
"""
    result = subprocess.run([*prefix, python, "-c", script], capture_output=True, text=True, timeout=300)
    assert "valid, with 5 tasks" in result.stdout and "'Run'" in result.stdout, result.stderr
    assert "Reshuffle" in result.stdout  # or Dataflow would fuse all tasks onto one worker
    launch = [python, ROOT / "infra/dataflow/launch.py", f"--command=convert '{logs}' --store {tmp_path}/store", *flags]
    assert "valid, with 25 tasks" in subprocess.run([*prefix, *launch], capture_output=True, text=True).stdout
    assert "cannot see a local store" in subprocess.run([*prefix, *launch[:-1]], capture_output=True, text=True).stderr
