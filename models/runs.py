"""Training batches, streamed from a dataset's chunks. Batch i depends only on the seed and on i."""

from collections.abc import Iterator

import numpy as np

from phistore.featurestore.chunks import CHUNK_STEPS, Chunk
from phistore.featurestore.dataset import Dataset
from phistore.spec import Array, Spec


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
    """Draws runs of consecutive steps from the first `rows` rows. Every row is equally likely to be in one."""

    def __init__(self, dataset: Dataset, rows: int, runs: int, length: int, seed: int) -> None:
        assert CHUNK_STEPS % length == 0
        self._dataset, self._rows, self._runs, self._length, self._seed = dataset, rows, runs, length, seed
        self._chunk_steps = np.diff(dataset.chunk_rows.clip(max=rows))
        # Runs tile each chunk. Runs that could start anywhere would undersample the ends, where final rewards are.
        self._tiles = np.r_[0, np.cumsum(-(-self._chunk_steps // length))]

    def batch(self, step: int) -> dict[str, Array]:
        spec, total = self._dataset.spec, int(self._tiles[-1])
        tiles = np.random.default_rng([self._seed, step]).choice(total, self._runs, replace=total < self._runs)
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
        usable = int(np.count_nonzero(self._chunk_steps))
        for number in np.sort(np.random.default_rng([self._seed, count, 1]).choice(usable, min(count, usable), False)):
            yield self._dataset.chunk(number), int(self._chunk_steps[number])
