"""Each stage on one DQN Replay run, beside a peer in the same process or on the same files.

uv run --group peers python -m benchmarks.stages dqn/Pong/1 [STAGE ...]
"""

import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import phistore
from benchmarks.measuring import cli, process, rate, report, seconds

STATES = 200_000


def convert(run, store):
    took, peak, out = cli("convert", run, "--name", "all", "--store", store, "--json")
    made = json.loads(out)
    load = "import gzip, sys, numpy\nfor path in sys.argv[1:]: numpy.load(gzip.open(path))"
    peer, peer_peak, _ = process("-c", load, *Path(run).rglob("*_ckpt.*.gz"))
    report("convert, CLI, steps/s", made["steps"] / took, "gzip and np.load, only reading", made["steps"] / peer)
    report("convert, CLI, peak MB", peak, "the same", peer_peak)
    phistore.convert(run, name="warm", last=1, store=store / "python")
    took = seconds(lambda: phistore.convert(run, name="all", store=store / "python"))
    report("convert, Python, steps/s", made["steps"] / took, "", "")
    report("bytes a step", made["bytes"] / made["steps"], "", "")


def plain_network(outputs):
    """The paper's network as one would write it in Keras."""
    from phistore.models.backend import keras

    convolutions = [keras.layers.Conv2D(*layer, activation="relu") for layer in ((32, 8, 4), (64, 4, 2), (64, 3, 1))]
    dense = [keras.layers.Dense(512, "relu"), keras.layers.Dense(512, "relu"), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((84, 84, 4)), *convolutions, keras.layers.Flatten(), *dense])


def train(run, store):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from phistore.models.backend import keras

    dataset = phistore.Store(store).dataset("all")
    f, g = plain_network(256), plain_network(256 * dataset.spec.actions)
    both = keras.Model([f.inputs[0], g.inputs[0]], [f.outputs[0], g.outputs[0]])
    both.compile(keras.optimizers.Adam(1e-4), ["mse", "mse"], jit_compile=False)
    states = [dataset.states(slice(first, first + 256)).astype(np.float32) / 255 for first in (0, 1)]
    targets = [np.zeros((256, model.output_shape[1]), np.float32) for model in (f, g)]
    peer = rate(lambda: both.train_on_batch(states, targets), 256, 8)
    for recipe, steps in (("default", 200), ("paper", 40)):
        made = phistore.train("all", name=f"timed-{recipe}", recipe=recipe, steps=steps, store=store)
        log = EventAccumulator(f"{made['path']}/logs").Reload().Scalars("transitions_per_second")
        ours = statistics.harmonic_mean([event.value for event in log[1:]])
        report(
            f"train {recipe}, from disk, transitions/s", ours, "the paper's two networks, plain Keras, in memory", peer
        )


def materialize(run, store):
    for name in ("cli", "python"):
        phistore.convert(run, name="part", last=STATES, store=store / name)
        phistore.train("part", name="f", steps=0, store=store / name)
    dataset = phistore.Store(store / "cli").dataset("part")
    states, network = dataset.states(slice(4096)).astype(np.float32) / 255, plain_network(256)
    peer = rate(lambda: network.predict(states, batch_size=256, verbose=0), len(states))
    took = cli("materialize", "part", "--encoder", "f", "--store", store / "cli")[0]
    report("materialize, CLI, states/s", len(dataset) / took, "the paper's f, model.predict on ready stacks", peer)
    took = seconds(lambda: phistore.materialize("part", encoder="f", store=store / "python"))
    report("materialize, Python, states/s", len(dataset) / took, "the same", peer)


def read(run, store):
    import datasets
    import lance
    import pyarrow as pa

    rng, steps = np.random.default_rng(0), len(phistore.Store(store).dataset("all"))
    vectors = np.resize(rng.standard_normal((10_007, 256), np.float32).astype(np.float16), (steps, 256))
    phistore.materialize("all", vectors=vectors, name="v", store=store)
    table = phistore.Store(store).features("all:v")
    arrow = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 256)})
    in_lance = lance.write_dataset(arrow, store / "lance")
    datasets.disable_progress_bars()
    datasets.Dataset(arrow).save_to_disk(store / "hf")
    in_hf = datasets.load_from_disk(store / "hf").with_format("numpy", dtype=np.float16)
    draws = itertools.cycle(rng.integers(steps, size=(20_000, 256)))
    table.embedding[::8], in_hf[:: 8 * 64], in_lance.to_table()
    ours = rate(lambda: table.embedding[next(draws)], 256)
    report("gather 256 embeddings, rows/s", ours, "Hugging Face datasets", rate(lambda: in_hf[next(draws)], 256))
    report("the same", ours, "Lance", rate(lambda: in_lance.take(next(draws)), 256))
    report("gather phi, compact, rows/s", rate(lambda: table.phi[next(draws)], 256), "", "")
    batches = iter(table.transitions("embedding").batches(256, epochs=None))
    report("batches of embedding transitions, rows/s", rate(lambda: next(batches), 256), "", "")
    report("gather states, rows/s", rate(lambda: table.dataset.states(next(draws)), 256), "", "")
    phistore.convert(run, name="part", last=STATES, store=store)
    phistore.materialize("part", vectors=vectors[:STATES], name="w", layout="expanded", store=store)
    expanded = phistore.Store(store).features("part:w")
    report("gather phi, expanded, rows/s", rate(lambda: expanded.phi[next(draws) % len(expanded)], 256), "", "")
    first = f"import phistore; phistore.Store({str(store)!r}).features('all:v').phi[0]"
    for label, arguments in (
        ("--help", ("-m", "phistore", "--help")),
        ("list", ("-m", "phistore", "list", "--store", store)),
        ("a new process reads phi", ("-c", first)),
        (f"verify, {steps:,} rows", ("-m", "phistore", "verify", "all:v", "--store", store)),
        (f"neighbours, {steps:,} rows", ("-m", "phistore", "neighbours", "all:v", 5, "--store", store)),
    ):
        report(f"{label}, s", min(process(*arguments)[0] for _ in range(2)), "", "")
    took = seconds(lambda: phistore.export(table, store / "rows.parquet"))
    report("export to Parquet, rows/s", steps / took, "", "")


def policies(run, store):
    phistore.convert(run, name="tail", last=100_000, store=store)
    phistore.train("tail", name="g", steps=200, store=store)
    phistore.materialize("tail", encoder="g", store=store)
    for name, label in (("bc", "bc, 10,000 demonstrations"), ("lcb", "lcb, 100,000 rows")):
        took, peak, _ = cli(name, "tail:g", "--name", name, "--store", store)
        report(f"{label}, CLI, s", took, "", "")
        report(f"{label}, CLI, peak MB", peak, "", "")
    took, _, out = cli("evaluate", "bc", "--store", store, "--json")
    result = json.loads(out)

    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"ALE/{result['protocol']['environment']}-v5", frameskip=1)
    env = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env, noop_max=0), 4)
    env.reset(seed=0)
    peer = rate(lambda: env.step(env.action_space.sample())[2] and env.reset(), 1, 5)
    report(
        "evaluate, CLI, steps/s",
        sum(result["lengths"]) / took,
        "Gymnasium's wrappers, one environment, no policy",
        peer,
    )


STAGES = {function.__name__: function for function in (convert, train, materialize, read, policies)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(STAGES):
        raise SystemExit(f"{__doc__}\nThe stages are {', '.join(STAGES)}.")
    report("what", "phistore", "peer", "peer's figure")
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[2:] or STAGES:
            if name in ("train", "read"):
                phistore.convert(sys.argv[1], name="all", store=scratch)
            STAGES[name](sys.argv[1], Path(scratch))
