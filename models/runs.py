"""Training batches, streamed from a dataset's chunks. Batch i depends only on the seed and on i.

A run is a few steps, and a chunk decodes only whole. So each run of a batch comes from a lane, which holds a stretch of
one chunk and serves its runs one by one. Several sets of lanes take turns, which keeps those runs some batches apart.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from phistore.featurestore.chunks import Chunk
from phistore.featurestore.dataset import Dataset
from phistore.models.recipes import Recipe
from phistore.spec import Array, Spec

SAMPLED_CHUNKS = 256
"""The size of the sample that statistics are taken from."""
_SETS = 4
_HELD_BYTES = 128 << 20


def blank_batch(spec: Spec, runs: int, length: int) -> dict[str, Array]:
    """`real` is 0 where a run reaches past its chunk. `has_next` is 0 there too, and where s' was not logged."""
    return {
        "frames": np.zeros((runs, length + spec.stack, *spec.frame_shape), spec.dtype),
        "action": np.zeros((runs, length), np.int32),
        "reward": np.zeros((runs, length), np.float32),
        "real": np.ones((runs, length), np.float32),
        "has_next": np.ones((runs, length), np.float32),
    }


class RunSampler:
    """Draws runs of consecutive steps from a range of rows, less the chunk that its start cuts."""

    def __init__(self, dataset: Dataset, rows: range, recipe: Recipe, seed: int) -> None:
        length, spec = recipe.run_length, dataset.spec
        self._dataset, self._rows, self._seed = dataset, rows.stop, seed
        self._runs, self._length, self._recency = recipe.runs, length, recipe.recency
        self._chunk_steps = np.diff(dataset.chunk_rows.clip(max=rows.stop)) * (dataset.chunk_rows[:-1] >= rows.start)
        # Runs tile each chunk. Runs that could start anywhere would undersample the ends, where final rewards are.
        self._tiles = np.r_[0, np.cumsum(-(-self._chunk_steps // length))]
        # A stretch serves this many runs. One that has fewer repeats them, so the usual chunk must be about as long.
        self._uses = 1 << round(math.log2(self._tiles[-1] / np.count_nonzero(self._chunk_steps)))
        while self._uses > 1 and _SETS * self._runs * self._uses * length * spec.frame_bytes > _HELD_BYTES:
            self._uses //= 2

    def batches(self, start: int = 0) -> Iterator[dict[str, Array]]:
        """Batch `start` and all after it."""
        return map(
            next, itertools.cycle(self._lanes(step % _SETS, step // _SETS) for step in range(start, start + _SETS))
        )

    def _lanes(self, number: int, first_turn: int) -> Iterator[dict[str, Array]]:
        """The batches of one set. Its lanes take new stretches at different turns, which spreads the work evenly."""
        spec, uses, length, lanes = self._dataset.spec, self._uses, self._length, np.arange(self._runs)
        held, total = blank_batch(spec, self._runs, uses * length), int(self._tiles[-1])
        frames = [*held.pop("frames")]
        drawn, count = np.zeros(self._runs, np.int64), np.ones(self._runs, np.int64)
        for turn in itertools.count(first_turn):
            age = (turn + lanes) % uses
            for ago in range(uses if turn == first_turn else 1):
                place = np.random.default_rng([self._seed, number, turn + uses - ago]).random(self._runs)
                for lane in np.flatnonzero(age == ago).tolist():
                    tile = min(int(place[lane] ** (1 / self._recency) * total), total - 1)
                    frames[lane], drawn[lane], count[lane] = self._load(held, lane, tile)
            first = (drawn + age) % count * length
            runs = [one[i : i + length + spec.stack] for one, i in zip(frames, first.tolist(), strict=True)]
            steps = lanes[:, None], first[:, None] + np.arange(length)
            yield {"frames": np.array(runs), **{name: values[steps] for name, values in held.items()}}

    def _load(self, held: dict[str, Array], lane: int, tile: int) -> tuple[Array, int, int]:
        """Fill a lane with the stretch around a tile. Returns its frames, that tile's place, and how many it has."""
        number = int(self._tiles.searchsorted(tile, "right")) - 1
        chunk, (stretch, drawn) = self._dataset.chunk(number), divmod(tile - int(self._tiles[number]), self._uses)
        start = stretch * self._uses * self._length
        stop = min(start + self._uses * self._length, int(self._chunk_steps[number]))
        steps = stop - start
        # The frame after the last allowed row belongs to the excluded ones.
        excluded = chunk.row + stop == self._rows < len(self._dataset)
        has_next = (stop < len(chunk.action) or chunk.has_next_frame) and not excluded
        values = {
            "action": chunk.action[start:stop],
            "reward": chunk.reward[start:stop],
            "real": np.ones(steps),
            "has_next": np.ones(steps - (not has_next)),
        }
        for name, known in values.items():
            held[name][lane, : len(known)], held[name][lane, len(known) :] = known, 0
        stack, tiles = self._dataset.spec.stack, -(-steps // self._length)
        frames = chunk.frames[start : stop + stack - (not has_next)]
        # The usual stretch is a whole chunk, and needs no copy. A view of less would keep all the rest in memory.
        if (lacking := tiles * self._length + stack - len(frames)) or len(frames) < len(chunk.frames):
            frames = np.concatenate([frames, np.zeros((lacking, *frames.shape[1:]), frames.dtype)])
        return frames, drawn, tiles

    def chunks(self, count: int) -> Iterator[tuple[Chunk, int]]:
        """A seeded sample of chunks, each with the number of its steps that may be used."""
        usable, rng = np.flatnonzero(self._chunk_steps), np.random.default_rng([self._seed, count, 1])
        for number in np.sort(rng.choice(usable, min(count, len(usable)), replace=False)):
            yield self._dataset.chunk(number), int(self._chunk_steps[number])
