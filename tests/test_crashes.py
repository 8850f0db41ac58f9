"""Real processes, stopped at seeded moments. The same command must then finish with the uninterrupted result."""

import json
import random
import re
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import phistore
from tests.conftest import cli, command
from tests.writers import play, write_dopamine

STAGES = ("convert", "train", "materialize")
TINY = ("--embedding", 32, "--features", 256, "--no-xla", "--precision", "float32")


@dataclass
class Stage:
    arguments: tuple
    name: str
    before: Path
    """The store that it starts from."""
    seconds: float = 0
    """From its first piece of finished work to its result."""
    result: dict | None = None

    def fresh(self, folder):
        return Path(shutil.copytree(self.before, folder / "store"))

    def start(self, store):
        """Returns once the job has something to lose, so that no moment is wasted on Python's start-up."""
        process = subprocess.Popen(
            command(*self.arguments, "--store", store, "--json"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while process.poll() is None and not (any(store.glob("work/*/*/receipts/*.json")) or checkpoint_step(store)):
            time.sleep(0.005)
        return process

    def state(self, store):
        """Logs hold the time of day; every other byte must repeat."""
        artifact = phistore.Store(store).artifact(self.name)
        return artifact.id, {name: entry for name, entry in artifact.files.items() if not name.startswith("logs/")}

    def finish(self, store):
        """Nothing partial opens, and the same command does only what is left."""
        try:
            assert self.state(store) == self.result or "expanded" in self.arguments
            assert phistore.verify("pong", store=store)["ok"]
        except phistore.PhistoreError as error:
            assert f"has no {self.name}" in str(error)
        step, done = checkpoint_step(store), finished_files(store)
        rerun = cli(*self.arguments, "--store", store)
        assert rerun.returncode == 0, rerun.stderr
        assert self.state(store) == self.result
        artifact = phistore.Store(store).artifact(self.name)
        for name in artifact.files:
            artifact.check(name)
        assert {name: (artifact.folder / name).stat().st_mtime_ns for name in done} == done
        assert not step or re.search(f"resuming at step {step} |already made", rerun.stderr)
        assert not list(store.glob("work/*/*"))


def checkpoint_step(store):
    for path in store.glob("work/*/*/checkpoint.npz"):
        with np.load(path) as checkpoint:
            return json.loads(checkpoint["history"].tobytes())[-1]["step"]
    return 0


def finished_files(store):
    receipts = store.glob("work/*/*/receipts/*.json")
    paths = [path.parents[1] / name for path in receipts for name in json.loads(path.read_text())["files"]]
    return {path.name: path.stat().st_mtime_ns for path in paths if path.parent.name == "out" and path.exists()}


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    write_dopamine(folder / "Pong", play([1500] * 16, shape=(36, 36)), 1000)
    (folder / "store").mkdir()
    made = {}
    for name, arguments in (
        ("pong", ("convert", folder / "Pong")),
        ("f", ("train", "pong", "--name", "f", "--steps", 55, "--checkpoint-seconds", 0, *TINY)),
        ("pong:f", ("materialize", "pong", "--encoder", "f", "--layout", "expanded")),
    ):
        stage = made[arguments[0]] = Stage(arguments, name, shutil.copytree(folder / "store", folder / arguments[0]))
        process = stage.start(folder / "store")
        began = time.monotonic()
        assert process.stdout.readline(), process.stderr.read()
        stage.seconds, stage.result = time.monotonic() - began, stage.state(folder / "store")
        process.communicate()
    return made


def stop(stage, store, how, share):
    """If the job beats the signal, try again earlier: a test of a finished job would prove nothing."""
    while True:
        process = stage.start(store)
        time.sleep(share * stage.seconds)
        process.send_signal(how)
        out, err = process.communicate()
        if not out:
            return process.returncode, err
        shutil.rmtree(store)
        stage.fresh(store.parent)
        share /= 1.5


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))])
@pytest.mark.parametrize("name", STAGES)
def test_sigkill(stages, tmp_path, name, seed):
    store = stages[name].fresh(tmp_path)
    assert stop(stages[name], store, signal.SIGKILL, random.Random(f"{name}{seed}").random())[0] == -signal.SIGKILL
    stages[name].finish(store)


@pytest.mark.parametrize("name", STAGES)
def test_ctrl_c(stages, tmp_path, name):
    store = stages[name].fresh(tmp_path)
    code, err = stop(stages[name], store, signal.SIGINT, 0.2)
    assert (code, err.splitlines()[-1]) == (130, "phistore: Interrupted. Run the same command again to resume.")
    assert "Traceback" not in err
    stages[name].finish(store)


@pytest.mark.parametrize("name", STAGES)
def test_full_disk(stages, tmp_path, name):
    """The store is on a small tmpfs, in a mount namespace of the test's own."""
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("this system does not let a test mount a tmpfs")
    stage, disk, store = stages[name], tmp_path / "disk", tmp_path / "store"
    disk.mkdir()
    # Room for about half of the result, and in training for one checkpoint but not for its successor beside it.
    room = sum(entry["size"] for entry in stage.result[1].values()) * (5 if name == "train" else 0.5)
    size = int(room) + sum(path.stat().st_size + 4096 for path in stage.before.rglob("*"))
    script = (
        'mount -t tmpfs -o size=$1 none "$2" && cp -a "$3/." "$2" && "${@:5}"; code=$?; cp -a "$2" "$4"; exit $code'
    )
    job = command(*stage.arguments, "--store", disk)
    result = subprocess.run(
        [*namespace, "bash", "-c", script, "-", str(size), disk, stage.before, store, *job],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert re.fullmatch(f"phistore: {re.escape(str(disk))}.*No space left.*resume.", result.stderr.splitlines()[-1])
    assert finished_files(store) or checkpoint_step(store) or phistore.Store(store).labels.get(stage.name)
    stage.finish(store)


@pytest.mark.parametrize("other", [(), ("--last", 20_000)], ids=["same job", "another config"])
def test_two_writers_of_one_name_and_a_reader(stages, tmp_path, other):
    stage, store = stages["convert"], phistore.Store(tmp_path / "store")
    phistore.convert(stage.arguments[1], last=100, store=store)
    tail = store.dataset("pong").states(slice(None))
    writers = [
        subprocess.Popen(command(*stage.arguments, *extra, "--store", store.root, "--json"), stdout=subprocess.PIPE)
        for extra in ((), other)
    ]
    reads = 0
    while any(writer.poll() is None for writer in writers):
        np.testing.assert_array_equal(store.dataset("pong").states(slice(-100, None)), tail)
        assert all(row["status"] != "unreadable" for row in phistore.list(store=store))
        reads += 1
    made = [json.loads(writer.communicate()[0]) for writer in writers]
    assert reads > 3 and made[0]["id"] == stage.result[0]
    assert {one["ref"] for one in made} == ({"pong@2", "pong@3"} if other else {"pong@2"})
    assert phistore.verify(store=store)["ok"]
