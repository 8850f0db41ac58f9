"""Training batches, streamed from a dataset's chunks. Batch i depends only on the seed and on i."""

from collections.abc import Iterator

import numpy as np

from phistore.featurestore.chunks import Chunk
from phistore.featurestore.dataset import Dataset
from phistore.models.recipes import Recipe
from phistore.spec import Array, Spec

SAMPLED_CHUNKS = 256
"""The size of the sample that statistics are taken from."""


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
        length = recipe.run_length
        self._dataset, self._rows, self._seed = dataset, rows.stop, seed
        self._runs, self._length, self._recency = recipe.runs, length, recipe.recency
        self._chunk_steps = np.diff(dataset.chunk_rows.clip(max=rows.stop)) * (dataset.chunk_rows[:-1] >= rows.start)
        # Runs tile each chunk. Runs that could start anywhere would undersample the ends, where final rewards are.
        self._tiles = np.r_[0, np.cumsum(-(-self._chunk_steps // length))]

    def batch(self, step: int) -> dict[str, Array]:
        spec, total = self._dataset.spec, int(self._tiles[-1])
        place = np.random.default_rng([self._seed, step]).random(self._runs) ** (1 / self._recency)
        tiles = np.minimum((place * total).astype(np.int64), total - 1)
        batch = blank_batch(spec, self._runs, self._length)
        for run, (tile, number) in enumerate(zip(tiles, self._tiles.searchsorted(tiles, "right") - 1, strict=True)):
            chunk = self._dataset.chunk(number)
            start = (tile - self._tiles[number]) * self._length
            stop = min(start + self._length, self._chunk_steps[number])
            steps = stop - start
            # The frame after the last allowed row belongs to the excluded ones.
            excluded = chunk.row + stop == self._rows < len(self._dataset)
            has_next = (stop < len(chunk.action) or chunk.has_next_frame) and not excluded
            frames = steps + spec.stack - (not has_next)
            batch["frames"][run, :frames] = chunk.frames[start : start + frames]
            batch["action"][run, :steps], batch["reward"][run, :steps] = (
                chunk.action[start:stop],
                chunk.reward[start:stop],
            )
            batch["real"][run, steps:] = batch["has_next"][run, steps - (not has_next) :] = 0
        return batch

    def chunks(self, count: int) -> Iterator[tuple[Chunk, int]]:
        """A seeded sample of chunks, each with the number of its steps that may be used."""
        usable, rng = np.flatnonzero(self._chunk_steps), np.random.default_rng([self._seed, count, 1])
        for number in np.sort(rng.choice(usable, min(count, len(usable)), replace=False)):
            yield self._dataset.chunk(number), int(self._chunk_steps[number])
