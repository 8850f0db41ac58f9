"""Readers for training loops: a length and an index, and seeded batches over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phistore.errors import PhistoreError, require_range
from phistore.featurestore.column import positions
from phistore.featurestore.files import digest
from phistore.featurestore.spans import Spans
from phistore.spec import Array

if TYPE_CHECKING:
    from phistore.featurestore.rows import Rows


def permuted(index: Array, length: int, seed: int, epoch: int = 0) -> Array:
    """Where a seeded shuffle of range(length) sends each index, without holding the shuffle in memory.

    A Feistel network permutes the next power of four; values that land past `length` go through it again.
    """
    require_range("seed", seed, 0)
    half = np.uint64(max(2, ((length - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.SeedSequence([seed, epoch]).generate_state(6, np.uint64)
    result = index.astype(np.uint64)
    todo = np.arange(len(index))
    while len(todo):
        left, right = result[todo] >> half, result[todo] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
            left, right = right, left ^ (mixed >> np.uint64(32) & mask)
        result[todo] = left << half | right
        todo = todo[result[todo] >= length]
    return result.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Samples:
    """A picklable map-style source, as PyTorch's DataLoader and Grain take. An item is a dict of arrays."""

    source: "Rows"
    firsts: Spans
    """The first row of each item."""
    kind: Literal["steps", "transitions", "windows"]
    observation: str | None
    length: int = 1

    def __post_init__(self) -> None:
        self.source.observation(self.observation)

    def __len__(self) -> int:
        return len(self.firsts)

    def __repr__(self) -> str:
        """Grain compares this to tell whether a checkpoint belongs to a source."""
        name, column = self.source.observation(self.observation)
        rows = digest(self.source.artifact.id, self.firsts.starts, self.firsts.stops, self.length, column.row_shape)
        return f"<{len(self):,} {self.kind} of {name}, {rows[:12]}>"

    def __getitem__(self, key: Any) -> dict[str, Array]:
        """An int gives one item; a slice or an array gives a batch."""
        index = positions(key, len(self))
        rows = self.firsts.rows(index.reshape(-1))
        shape = index.shape
        if self.kind == "windows":
            rows, shape = (rows[:, None] + np.arange(self.length)).reshape(-1), (*shape, self.length)
        name, column = self.source.observation(self.observation)
        item = {key: self.source.gatherer(key)(rows) for key in ("action", "reward", "terminated", "truncated")}
        if self.kind == "transitions":
            both = column.gather(np.concatenate([rows, rows + ~item["terminated"]]))
            item[name], item[f"next_{name}"] = both[: len(rows)], both[len(rows) :]
            item[f"next_{name}"][item["terminated"]] = 0
        else:
            item[name] = column.gather(rows)
        item["row"] = rows
        return {key: values.reshape(shape + values.shape[1:]) for key, values in item.items()}

    def __getitems__(self, keys: Sequence[int]) -> list[dict[str, Array]]:
        """PyTorch fetches a whole batch through this, in one gather."""
        batch = self[keys]
        return [{name: values[i, ...] for name, values in batch.items()} for i in range(len(keys))]

    def batches(self, size: int, *, seed: int | None = 0, epochs: int | None = 1, start: int = 0) -> "Batches":
        """Batches in a shuffled order, or in time order with `seed=None`; without end with `epochs=None`.

        Batch i depends only on the seed and on i, so `start=i` resumes where a run stopped.
        """
        require_range("size", size, 1)
        require_range("epochs", epochs, 1)
        require_range("start", start, 0)
        if not len(self):
            raise PhistoreError(f"This selection of {self.source.artifact.ref} has no {self.kind}.")
        return Batches(self, size, seed, epochs, start)


@dataclass(frozen=True)
class Batches:
    """Each epoch serves every item once. Epochs run on into one another, so only the very last batch can be short."""

    samples: Samples
    size: int
    seed: int | None
    epochs: int | None
    start: int

    def __iter__(self) -> Iterator[dict[str, Array]]:
        count = len(self.samples)
        position, end = self.start * self.size, count * self.epochs if self.epochs else 1 << 62
        # Shuffling has a fixed cost a call, so it is done for many batches at once.
        stride = self.size * max(1, 16_384 // self.size)
        for block in range(position, end, stride):
            epoch, index = np.divmod(np.arange(block, min(block + stride, end)), count)
            if self.seed is not None:
                for number in range(epoch[0], epoch[-1] + 1):
                    part = slice(*epoch.searchsorted([number, number + 1]))
                    index[part] = permuted(index[part], count, self.seed, number)
            for first in range(0, len(index), self.size):
                yield self.samples[index[first : first + self.size]]
