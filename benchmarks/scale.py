"""Time and peak memory at 1M and 10M steps, and opening a table of 50M rows. It needs no data, and 6 GB of disk.

uv run python -m benchmarks.scale
"""

import tempfile
from pathlib import Path

import numpy as np
from zlib_ng import gzip_ng

import phistore
from benchmarks.measuring import cli, process, report

CAPACITY, EPISODE = 1_000_000, 2_000
TRAIN = """
import dataclasses, sys, phistore
small = dataclasses.replace(phistore.RECIPES["default"], convolutions=((2, 8, 8),), hidden=(16,), embedding=32)
phistore.train("pong", name="f", recipe=small, steps=100, xla=False, precision="float32", store=sys.argv[1])
"""
OPEN = """
import sys, time, phistore
from phistore.featurestore import table
start = time.perf_counter()
features = phistore.Store(sys.argv[1]).features("pong:v")
features.phi[len(features) - 1]
print(time.perf_counter() - start)
"""


def write_run(folder, laps, side):
    """A run whose laps are all alike, so that its files can be links to those of the first."""
    folder.mkdir(parents=True)
    step = np.arange(EPISODE)
    frames = np.full((EPISODE, side, side), 87, np.uint8)
    frames[step, step % side, step // 7 % side], frames[:3] = 236, 0
    episode = {
        "observation": frames,
        "action": (step % 6 * (step >= 3)).astype(np.int32),
        "reward": (step % 100 == 99).astype(np.float32),
        "terminal": (step == EPISODE - 1).astype(np.uint8),
    }
    for name, values in episode.items():
        first = folder / f"$store$_{name}_ckpt.0.gz"
        with gzip_ng.open(first, "wb", 2) as file:
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": (CAPACITY, *values.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(CAPACITY // EPISODE):
                file.write(values.tobytes())
        for lap in range(1, laps):
            (folder / f"$store$_{name}_ckpt.{lap}.gz").hardlink_to(first)
    for lap in range(laps):
        count = (lap + 1) * CAPACITY - 1
        for name, values in (("add_count", count), ("invalid_range", np.arange(count - 1, count + 4) % CAPACITY)):
            with gzip_ng.open(folder / f"{name}_ckpt.{lap}.gz", "wb") as file:
                np.save(file, np.array(values))


def main(scratch):
    write_run(scratch / "frames/Pong", 10, 84)
    report("stage", "steps", "seconds", "peak MB")
    for laps in (1, 10):
        store = scratch / f"store-{laps}"
        convert = cli("convert", scratch / "frames", "--checkpoints", f"0-{laps - 1}", "--store", store)
        train = process("-c", TRAIN, store)
        materialize = cli("materialize", "pong", "--encoder", "f", "--store", store)
        for stage, run in {"convert": convert, "train, 100 updates": train, "materialize": materialize}.items():
            report(stage, f"{laps}M", run.seconds, run.megabytes)

    # Shards have 65,536 rows at any width up to 512, so a narrow table opens as a wide one does.
    write_run(scratch / "dots/Pong", 51, 1)
    steps = phistore.convert(scratch / "dots", last=50_000_000, store=scratch / "long")["steps"]
    phistore.materialize("pong", vectors=np.broadcast_to(np.ones(4), (steps, 4)), name="v", store=scratch / "long")
    run = process("-c", OPEN, scratch / "long")
    report("open a table and read a row", "50M", run.value, run.megabytes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
