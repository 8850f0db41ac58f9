"""Each stage beside its peer. A stage takes a case, and yields rows."""

import contextlib
import functools
import io
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import phistore
from benchmarks import calls, peers
from benchmarks.inputs import UPDATES, Case
from benchmarks.measuring import apart, cli, process
from phistore.featurestore.files import measure
from phistore.featurestore.records import payloads

TEACHER = 40_000
"""Demonstrations come from this many last steps."""
PLAYED = 2000
"""The steps that the peer of rollouts is timed over."""


@dataclass(frozen=True)
class Row:
    what: str
    unit: str
    """With "/s" more is better, and otherwise less."""
    ours: float
    peer: float | None = None
    goal: float | None = None
    """The lead over the peer to aim for."""


def _both(case, command, *arguments, makes=None, **options):
    """Run a command by the CLI and then from Python. Returns the seconds of each, and the CLI's process."""
    options = {"store": case.store, **options}

    def forget():
        with contextlib.suppress(phistore.PhistoreError):
            if makes:
                phistore.delete(makes, cascade=True, store=options["store"])

    flags = [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()]
    forget()
    run = cli(command, *arguments, *flags, "--json")
    forget()
    return {"CLI": run.seconds, "Python": apart(calls.command, command, arguments, options).value[0]}, run


def _have(case, what):
    """Make the encoder, the table or the policy, with all that comes before it, unless they are there."""
    lines = {
        "encoder": ("train", "data", "--name", "f", "--steps", UPDATES),
        "table": ("materialize", "data", "--encoder", "f"),
        "policy": ("bc", "data:f", "--name", "clone", "--last", TEACHER),
    }
    for line in [*lines.values()][: [*lines].index(what) + 1]:
        cli(*line, "--store", case.store)
    _warm(case.store)


def _warm(folder):
    """Bring files into the page cache, so that no one is timed on the disk."""
    for path in filter(Path.is_file, folder.rglob("*")):
        measure(path)


def _conversion(case, label, source, peer):
    took, run = _both(case, "convert", source, name="copy", makes="copy", store=case.folder / "copies")
    steps = run.value["steps"]
    yield Row(f"{label}, CLI", "steps/s", steps / took["CLI"], steps / peer.seconds, 2)
    yield Row(f"{label}, Python", "steps/s", steps / took["Python"], steps / peer.value, 2)
    yield Row(f"{label}, peak memory", "MB", run.megabytes, peer.megabytes)
    return run.value


def convert(case):
    _warm(case.replay)
    yield from _conversion(case, "convert", case.replay, apart(peers.dopamine_load, case.replay, case.capacity))


def unplugged(case):
    _warm(case.unplugged)
    peer = apart(peers.tf_data_decode, case.unplugged)
    made = yield from _conversion(case, "convert RL Unplugged", case.unplugged, peer)
    size = sum(path.stat().st_size for path in case.unplugged.iterdir())
    yield Row("size of a step", "bytes", made["bytes"] / made["steps"], size / made["steps"], 4)


def batches(case):
    peer = apart(peers.dopamine_sample, case.replay, case.capacity).value
    _warm(case.store)
    yield Row("training batches", "transitions/s", apart(calls.training_batches, case.store).value, peer, 30)


def _steady(encoder):
    """The rate of training after its first ten updates, which build the graph."""
    from tensorboard.compat.proto.event_pb2 import Event

    logs = (io.BytesIO(path.read_bytes()) for path in (encoder.folder / "logs").iterdir())
    values = [value for log in logs for event in payloads(log) for value in Event.FromString(event).summary.value]
    return statistics.harmonic_mean([v.simple_value for v in values if v.tag == "transitions_per_second"][1:])


@functools.cache
def _choose_precision(work):
    """A machine's first training also times the precisions, which is no part of any later one."""
    with tempfile.TemporaryDirectory() as scratch:
        phistore.convert(Case("pong", "small", work).replay, name="data", store=scratch)
        cli("train", "data", "--name", "f", "--steps", 0, "--store", scratch)


def train(case):
    store, peer = phistore.Store(case.store), apart(peers.keras_train, case.store).value
    _choose_precision(case.work)
    took, _ = _both(case, "train", "data", name="f", steps=UPDATES, makes="f")
    for interface, seconds in took.items():
        yield Row(f"train {UPDATES} updates, {interface}", "transitions/s", UPDATES * peers.BATCH / seconds, peer, 2.5)
    yield Row("train, once started", "transitions/s", _steady(store.artifact("f")), peer, 2.5)
    cli("train", "data", "--name", "paper", "--recipe", "paper", "--steps", 40, "--store", case.store)
    yield Row("train `--recipe paper`, once started", "transitions/s", _steady(store.artifact("paper")), peer)
    phistore.delete("paper", store=store)


def materialize(case):
    _have(case, "encoder")
    count = min(case.steps - 3, 50_000)
    peer = apart(peers.keras_predict, case.store, count)
    whole, predicting = peer.value
    took, run = _both(case, "materialize", "data", encoder="f", makes="data:f")
    ours = {interface: case.steps / seconds for interface, seconds in took.items()}
    # Where the peer does only part of the table, its start-up is left out.
    yield Row("materialize, CLI", "states/s", ours["CLI"], count / (peer.seconds if case.size == "small" else whole), 2)
    yield Row("materialize, Python", "states/s", ours["Python"], count / whole, 2)
    yield Row("materialize, beside `predict` on ready stacks", "states/s", ours["Python"], count / predicting, 2)
    if case.size == "large":
        bare = apart(calls.bare_encoder, case.store).value
        yield Row("materialize, beside our bare encoder", "states/s", ours["Python"], bare, 0.9)
    yield Row("materialize, peak memory", "MB", run.megabytes)


def read(case):
    _have(case, "table")
    with tempfile.TemporaryDirectory(dir=case.folder) as scratch:
        peer = max(apart(peers.columnar_gather, case.store, scratch).value)
        yield Row("gather embeddings", "rows/s", apart(calls.gather, case.store, "data:f", "embedding").value, peer, 10)
        # An expanded table takes 8 kB a step, so it is made of only the last steps.
        vectors = phistore.Store(case.store).features("data:f").last(200_000).embedding[:]
        phistore.convert(case.replay, name="data", last=len(vectors), store=scratch)
        phistore.materialize("data", vectors=vectors, name="f", layout="expanded", store=scratch)
        ours = [apart(calls.gather, store, "data:f", "phi").value for store in (case.store, scratch)]
    stored, ready = apart(calls.encode_again, case.store).value
    for layout, speed, goal in zip(("compact", "expanded"), ours, (5, 25), strict=True):
        yield Row(f"batches of φ, {layout}", "rows/s", speed, stored, goal)
        yield Row(f"batches of φ, {layout}, beside states in memory", "rows/s", speed, ready)


def bc(case):
    _have(case, "table")
    demos = 10_000 if case.size == "large" else 1000
    peer = apart(peers.d3rlpy_clone, case.store, TEACHER, demos)
    took, run = _both(case, "bc", "data:f", name="clone", demos=demos, last=TEACHER, makes="clone")
    yield Row("BC, CLI", "s", took["CLI"], peer.seconds - peer.value["later"], 10)
    yield Row("BC, Python", "s", took["Python"], peer.value["seconds"], 10)
    yield Row("BC, held-out loss", "nats", run.value["held_out_nll"], peer.value["held_out_nll"])


def rollouts(case):
    _have(case, "policy")
    peer = apart(peers.gymnasium_play, case.store, case.game, PLAYED)
    with_policy, without = peer.value
    took, run = _both(case, "evaluate", "clone", episodes=30 if case.size == "large" else 8)
    steps = sum(run.value["lengths"])
    start_up = peer.seconds - PLAYED / with_policy - PLAYED / without
    yield Row("rollouts, CLI", "steps/s", steps / took["CLI"], steps / (start_up + steps / with_policy), 2)
    yield Row("rollouts, Python", "steps/s", steps / took["Python"], with_policy, 2)
    yield Row("rollouts, beside no policy", "steps/s", steps / took["Python"], without, 2)


def startup(case):
    _have(case, "table")
    for label, arguments in {
        "`--help`": ("-m", "phistore", "--help"),
        "`list`": ("-m", "phistore", "list", "--store", case.store),
        "a new process's first φ": (
            "-c",
            f"import phistore; phistore.Store({str(case.store)!r}).features('data:f').phi[0]",
        ),
    }.items():
        yield Row(label, "s", statistics.median(process(*arguments).seconds for _ in range(3)))


def others(case):
    """The features that have no peer."""
    _have(case, "table")
    with tempfile.TemporaryDirectory(dir=case.folder) as scratch:
        for command, arguments, options in (
            ("verify", ["data:f"], {}),
            ("select", ["data"], {"name": "best", "top": 0.5, "sample": 1000, "makes": "best"}),
            ("neighbours", ["data:f", 5], {}),
            ("export", ["data:f", Path(scratch, "rows.parquet")], {"overwrite": True}),
            ("diagnose", ["data:f"], {}),
        ):
            for interface, seconds in _both(case, command, *arguments, **options)[0].items():
                yield Row(f"`{command}`, {interface}", "s", seconds)
        with contextlib.suppress(phistore.PhistoreError):
            phistore.delete("data.f.widths", cascade=True, store=case.store)
        for label, kappa in (("`lcb`, CLI", 2), ("`lcb` again with another `--kappa`, CLI", 4)):
            yield Row(
                label, "s", cli("lcb", "data:f", "--name", "plan", "--kappa", kappa, "--store", case.store).seconds
            )
        phistore.delete("plan", store=case.store)
        study = ("--methods", "fourier", "--steps", 100, "--demos", 1000, "--last", 5000, "--seeds", 2, "--episodes", 4)
        phistore.convert(case.replay, name="data", store=scratch)
        run = cli("compare", "data", *study, "--out", Path(scratch, "study"), "--store", scratch)
        yield Row("`compare`: 100 updates, then 2 cells of 4 episodes, CLI", "s", run.seconds)
    rates, selecting = apart(calls.readers, case.store).value
    yield Row("a view of the best episodes, Python", "s", selecting)
    yield from (Row(f"embeddings by {name}", "transitions/s", value) for name, value in rates.items())


STAGES = {
    stage.__name__: stage
    for stage in (convert, unplugged, batches, train, materialize, read, bc, rollouts, startup, others)
}
