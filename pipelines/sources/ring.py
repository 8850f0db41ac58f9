"""One checkpoint of Dopamine's ring buffer, and how two of them fit together in time.

Row g of the log sits in slot g mod C. DQN Replay's logger saves when the cursor is at C-1, so that slot holds the
OLDEST row, the one that joins this file to the one before:

    regular file    slot   0 1 2 ............ C-2 | C-1         add_count = (lap + 1) C - 1
                    time   1 2 3 ............ C-1 |  0

    final file      slot   0 .... c-1 | c ... C-2 | C-1         add_count = c: the lap is lost
                           new          repeats     new

Three all-zero rows come before each episode. If they jump the cursor over C-1, no file is saved and a lap is lost.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.places import Place
from phistore.pipelines.sources.npy import NpyStream, load_npy, open_npy
from phistore.pipelines.sources.source import MAX_FRAME_BYTES
from phistore.spec import Array

PADDING = 3
ARRAYS = ("$store$_observation", "$store$_action", "$store$_reward", "$store$_terminal", "add_count", "invalid_range")


@dataclass(frozen=True)
class Checkpoint:
    folder: Place
    number: int

    def path(self, array: str) -> Place:
        return self.folder / f"{array if array in ARRAYS else f'$store$_{array}'}_ckpt.{self.number}.gz"

    def require(self, array: str) -> Place:
        if not self.path(array).is_file():
            raise PhistoreError(
                f"{self.path(array)} is missing; a checkpoint has six files. "
                f"Copy it, or leave checkpoint {self.number} out with --checkpoints."
            )
        return self.path(array)

    def column(self, array: str, capacity: int | None = None) -> Array:
        values = load_npy(self.require(array), 1)
        if capacity not in (None, len(values)):
            raise PhistoreError(f"{self.path(array)} has {len(values):,} rows, and the other files have {capacity:,}.")
        if array != "reward" and values.dtype.kind == "f":
            raise PhistoreError(f"{self.path(array)} holds {values.dtype}, and integers were expected.")
        return values

    @contextlib.contextmanager
    def frames(self, capacity: int) -> Iterator[NpyStream]:
        with open_npy(self.require("observation")) as stream:
            shape = stream.shape
            if len(shape) != 3 or shape[0] != capacity or stream.dtype != np.uint8:
                raise PhistoreError(
                    f"{self.path('observation')} holds {stream.dtype} {shape}, "
                    f"and uint8 ({capacity}, height, width) was expected."
                )
            if shape[1] * shape[2] > MAX_FRAME_BYTES:
                raise PhistoreError(
                    f"{self.path('observation')} has frames over the limit of {MAX_FRAME_BYTES:,} bytes."
                )
            yield stream


class Ring:
    """A checkpoint's small arrays. An age counts back from the newest row, whose age is 1."""

    def __init__(self, checkpoint: Checkpoint, capacity: int | None) -> None:
        self.checkpoint = checkpoint
        self.action = checkpoint.column("action", capacity)
        self.capacity = len(self.action)
        self.reward = checkpoint.column("reward", self.capacity)
        self.terminal = checkpoint.column("terminal", self.capacity)
        count = load_npy(checkpoint.require("add_count"), 0)
        if count.dtype.kind not in "iu" or count < 0:
            raise PhistoreError(f"{checkpoint.path('add_count')} holds {count}, which is not a count of rows.")
        self.count = int(count)
        self.cursor = self.count % self.capacity
        if self.cursor not in checkpoint.column("invalid_range"):
            raise PhistoreError(f"{checkpoint.path('add_count')} and {checkpoint.path('invalid_range')} disagree.")

    @property
    def regular(self) -> bool:
        """Whether DQN Replay's logger would have saved at this cursor."""
        return self.cursor == self.capacity - 1

    def slots(self, oldest: int, newest: int = 1) -> Array:
        """The slots of ages `oldest` down to `newest`: time order."""
        return (self.cursor - np.arange(oldest, newest - 1, -1)) % self.capacity

    def read_frames(self, slots: Array) -> Array:
        found = {}
        with self.checkpoint.frames(self.capacity) as stream:
            for slot in sorted(set(slots.tolist())):
                found[slot] = next(stream.blocks(slot, slot + 1))[1][0].copy()
        return np.stack([found[slot] for slot in slots.tolist()])

    def quiet(self, slots: Array) -> Array:
        """Which rows are zero in all the small arrays. Real steps can be so too."""
        quiet: Array = (self.action[slots] == 0) & (self.reward[slots] == 0) & (self.terminal[slots] == 0)
        return quiet

    def leading_padding(self, slots: Array) -> int:
        """How many of the first three of these slots are padding, where no terminal before them can tell."""
        quiet = slots[: np.argmin(np.r_[self.quiet(slots[:PADDING]), False])]
        if not len(quiet):
            return 0
        return int(np.argmax(np.r_[self.read_frames(quiet).any(axis=(1, 2)), True]))

    @cached_property
    def blank(self) -> Array:
        """For every slot, whether its whole row is zero. This inflates the frames."""
        blank = self.quiet(np.arange(self.capacity))
        with self.checkpoint.frames(self.capacity) as stream:
            for first, block in stream.blocks(0, min(self.capacity, self.rows)):
                candidates = np.flatnonzero(blank[first : first + len(block)])
                blank[first + candidates] = ~block[candidates].any(axis=(1, 2))
        return blank

    @cached_property
    def rows(self) -> int:
        """How many slots hold rows. A count below the capacity is a young buffer, unless the logger reset it."""
        if self.count >= self.capacity:
            return self.capacity
        if self.regular and self.checkpoint.number == 0:
            return self.count
        if self.count == 0:
            return 0 if self.quiet(np.arange(self.capacity)).all() else self.capacity
        first = np.arange(PADDING)
        if self.count > PADDING and self.quiet(first).all() and not self.read_frames(first).any():
            return self.count
        return self.capacity

    def follows(self, older: "Ring") -> int | None:
        """How many rows newer than `older` this checkpoint is, or None if there is a gap between them."""
        if self.count < self.capacity and older.regular:
            if self.count != older.count:
                self.rows = self.capacity  # a final file, even if its slots happen to begin with padding
            ahead = (self.cursor - older.cursor) % self.capacity
            return ahead if self._repeats(older, ahead, sure=False) else None
        ahead = self.count - older.count
        if ahead > self.capacity:
            return None
        if ahead < 0 or not self._repeats(older, ahead, sure=True):
            raise PhistoreError(
                f"{self.checkpoint.path('action')} does not continue {older.checkpoint.path('action')}. "
                "They may be from different runs; choose among them with --checkpoints."
            )
        return ahead

    def follows_lost_lap(self, older: "Ring | None") -> bool:
        """Whether the gap before this file is a lost lap. Then it starts with an episode, even if no padding shows."""
        if older is None:
            return self.regular and self.checkpoint.number == 0 and self.count > self.capacity
        return self.regular and older.regular and self.checkpoint.number == older.checkpoint.number + 1

    def _repeats(self, older: "Ring", ahead: int, sure: bool) -> bool:
        """Whether the rows that both should hold are equal. If few actions vouch for that, the frames are asked."""
        shared = older.slots(min(older.rows, self.capacity - ahead))
        if not all(np.array_equal(getattr(self, a)[shared], getattr(older, a)[shared]) for a in ("action", "terminal")):
            return False
        if sure or not len(shared) or np.count_nonzero(np.diff(older.action[shared])) >= 32:
            return True
        return np.array_equal(self.read_frames(shared[-4:]), older.read_frames(shared[-4:]))
