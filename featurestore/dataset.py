"""Reading a dataset: frames and states from TFRecord chunks, by row."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from phistore.errors import DamagedError, require_choice
from phistore.featurestore import records
from phistore.featurestore.chunks import Chunk
from phistore.featurestore.column import Column
from phistore.featurestore.rows import Rows
from phistore.featurestore.shards import Shards
from phistore.spec import Array


class Dataset(Rows):
    def states(self, rows: Any) -> Array:
        """[B, *state_shape]; on Atari uint8 [B, 84, 84, 4], oldest frame first, zeros before an episode's start."""
        states: Array = self.observation()[1][rows]
        return states

    def frames(self, rows: Any) -> Array:
        """[B, *frame_shape]: the newest frame of each state."""
        column = Column(lambda rows: self.stacks(rows, 1)[:, 0], self.spans, self._dtype, self.spec.frame_shape)
        frames: Array = column[rows]
        return frames

    def observation(self, name: str | None = None) -> tuple[str, Column]:
        require_choice("observation", name or "state", ("state",))
        return "state", Column(self._states, self.spans, self._dtype, self.spec.state_shape)

    def stacks(self, rows: Array, depth: int | None = None) -> Array:
        """[B, depth, *frame_shape]: the frames that end at each row of the whole dataset; by default a full stack."""
        depth = depth or self.spec.stack
        out = np.empty((len(rows), depth, *self.spec.frame_shape), self._dtype)
        for chunk, members in self._by_chunk(rows):
            out[members] = chunk.frames[(rows[members] - chunk.row)[:, None] + np.arange(-depth, 0) + self.spec.stack]
        return out

    def runs(self, start: int, stop: int) -> Iterator[Array]:
        """The frames of rows [start, stop) of the whole dataset, as runs [T + stack - 1, *frame_shape] of T states."""
        first, last = self.chunk_rows.searchsorted([start, stop - 1], "right") - 1
        for chunk in map(self.chunk, range(first, last + 1)):
            yield chunk.frames[
                max(0, start - chunk.row) : min(len(chunk.action), stop - chunk.row) + self.spec.stack - 1
            ]

    @cached_property
    def chunk_rows(self) -> Array:
        """The first row of each chunk, then the number of rows."""
        return np.append(self._index["row"], len(self._steps))

    def chunk(self, number: int) -> Chunk:
        name = self.artifact.layout["chunks"][self._index["file"][number]]
        path = self.artifact.folder / name
        try:
            with self.artifact.reading(name) as file:
                file.seek(self._index["offset"][number])
                payload = next(records.payloads(file), None)
            if payload is None:
                raise records.RecordError("it is cut short")
            chunk = Chunk.decode(payload, self.spec)
        except FileNotFoundError:
            raise DamagedError.of(path, "it is missing") from None
        except records.RecordError as error:
            raise DamagedError.of(path, str(error)) from None
        if chunk.row != self.chunk_rows[number]:
            raise DamagedError.of(path, f"chunk {number} is not the one that the index lists")
        return chunk

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(self.spec.dtype)

    @cached_property
    def _index(self) -> dict[str, Array]:
        shards = Shards(self.artifact, "index")
        return {name: shards[name].all() for name in ("row", "file", "offset")}

    def _states(self, rows: Array) -> Array:
        out = np.empty((len(rows), *self.spec.state_shape), self._dtype)
        for chunk, members in self._by_chunk(rows):
            out[members] = self.spec.states(
                chunk.frames[(rows[members] - chunk.row)[:, None] + np.arange(self.spec.stack)]
            )
        return out

    def _by_chunk(self, rows: Array) -> Iterator[tuple[Chunk, Array]]:
        """Each chunk that is needed, decoded once, with the positions in `rows` that it serves."""
        numbers = self.chunk_rows.searchsorted(rows, "right") - 1
        order = np.argsort(numbers, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if len(members):
                yield self.chunk(numbers[members[0]]), members
