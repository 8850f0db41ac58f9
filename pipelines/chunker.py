"""Cutting pieces of episodes into chunks, for every source.

Chunks start every 64 steps from an episode's first row, so they do not depend on how the source was divided. Pieces may
come in any order. A chunk that lies across two parts stays a draft in both, and the drafts are merged afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from phistore.featurestore.chunks import CHUNK_STEPS, Chunk
from phistore.pipelines.sources.source import Ending, Piece, Placed
from phistore.spec import Array, Spec


@dataclass(frozen=True)
class Draft:
    chunk: Chunk
    missing: Array
    """[steps + stack] bool: the frames, and with them the actions and rewards, that are still to come."""


class Chunker:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._before = spec.stack - 1
        self.drafts: dict[int, Draft] = {}

    def add(self, piece: Piece) -> Iterator[Chunk]:
        """The chunks that this piece completes. They may share its memory."""
        placed, before = piece.placed, self._before
        start = piece.start - placed.skip  # positions count from the episode's first row in the dataset
        stop = start + len(piece.frames)
        action, reward = np.ascontiguousarray(piece.action, np.int32), np.ascontiguousarray(piece.reward, np.float32)
        for first in range(
            max(0, start - 1) // CHUNK_STEPS * CHUNK_STEPS, min(stop + before, placed.steps), CHUNK_STEPS
        ):
            last = min(first + CHUNK_STEPS, placed.steps)
            low, high = max(first - before, start), min(last + 1, stop)
            if low >= high:
                continue
            frames = piece.frames[low - start : high - start]
            if (low, high) == (first - before, last + 1):
                steps = slice(first - start, last - start)
                yield _chunk(placed, first, frames, action[steps], reward[steps])
                continue
            draft = self.drafts.get(placed.row + first) or self._draft(placed, first, last)
            slots = slice(low - first + before, high - first + before)
            draft.chunk.frames[slots], draft.missing[slots] = frames, False
            low, high = max(low, first), min(high, last)
            if low < high:
                draft.chunk.action[low - first : high - first] = action[low - start : high - start]
                draft.chunk.reward[low - first : high - first] = reward[low - start : high - start]
            yield from self._keep(draft)

    def merge(self, other: Draft) -> Iterator[Chunk]:
        """Take in a draft that another part left."""
        mine = self.drafts.get(other.chunk.row)
        if mine is None:
            yield from self._keep(other)
            return
        steps = mine.missing[self._before : -1]
        frames = np.where(
            mine.missing.reshape(-1, *[1] * len(self._spec.frame_shape)), other.chunk.frames, mine.chunk.frames
        )
        action = np.where(steps, other.chunk.action, mine.chunk.action)
        reward = np.where(steps, other.chunk.reward, mine.chunk.reward)
        chunk = Chunk(**{**vars(mine.chunk), "frames": frames, "action": action, "reward": reward})
        yield from self._keep(Draft(chunk, mine.missing & other.missing))

    def _keep(self, draft: Draft) -> Iterator[Chunk]:
        self.drafts[draft.chunk.row] = draft
        if not draft.missing.any():
            yield self.drafts.pop(draft.chunk.row).chunk

    def _draft(self, placed: Placed, first: int, last: int) -> Draft:
        position = np.arange(first - self._before, last + 1)
        logged = (-placed.skip <= position) & (position < placed.steps + placed.episode.has_final_frame)
        frames = np.zeros((len(position), *self._spec.frame_shape), self._spec.dtype)
        empty = np.zeros(last - first, np.int32), np.zeros(last - first, np.float32)
        return Draft(_chunk(placed, first, frames, *empty), logged)


def _chunk(placed: Placed, first: int, frames: Array, action: Array, reward: Array) -> Chunk:
    is_last, episode = first + len(action) == placed.steps, placed.episode
    return Chunk(
        row=placed.row + first,
        episode=placed.number,
        terminated=is_last and episode.ending is Ending.TERMINATED,
        truncated=is_last and episode.ending is Ending.TRUNCATED,
        has_next_frame=not is_last or episode.has_final_frame,
        frames=frames,
        action=action,
        reward=reward,
    )
