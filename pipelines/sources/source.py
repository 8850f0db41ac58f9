"""The interface that every input format meets.

A source first lists its episodes, cheaply. Those that are chosen get their rows in the dataset, and the source then
divides the reading of their frames into parts that can run anywhere.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.places import Place, locate
from phistore.spec import Array, Json, Spec

MAX_FRAME_BYTES = 4 << 20
PART_STEPS = 20_000
"""Sources that may cut their parts anywhere aim at this size: a few seconds of work."""


class Ending(Enum):
    TERMINATED = "terminated"
    TRUNCATED = "truncated"
    """A time limit ended it."""
    CUT = "cut"
    """The log stops, though the episode went on."""


@dataclass(frozen=True)
class Episode:
    """An episode, or as much of one as the log has without a gap."""

    address: tuple[int, ...]
    """Where to find it; only its source knows what this means."""
    length: int
    ending: Ending
    has_start: bool = True
    has_final_frame: bool = False
    """Whether the log has the observation after the last action."""

    @property
    def whole(self) -> bool:
        return self.has_start and self.ending is not Ending.CUT


@dataclass(frozen=True)
class Placed:
    """An episode with its place in the dataset."""

    episode: Episode
    number: int
    row: int
    skip: int = 0
    """Steps left out at its start. The last few are still read, to keep the first stacks whole."""

    @property
    def steps(self) -> int:
        return self.episode.length - self.skip


@dataclass(frozen=True)
class Piece:
    """Consecutive steps of an episode."""

    placed: Placed
    start: int
    frames: Array
    """[n, *frame_shape], or n + 1 with the final frame."""
    action: Array
    reward: Array


@dataclass(frozen=True)
class InputFile:
    """A file as it was when the job was planned. Replacing the file makes the work done on it stale."""

    path: str
    size: int
    version: int

    @classmethod
    def of(cls, path: Place) -> "InputFile":
        status = path.stat()
        return cls(str(path), status.st_size, status.st_mtime_ns)

    @property
    def place(self) -> Place:
        return locate(self.path)


class Part(Protocol):
    """A frozen dataclass of plain values."""

    @property
    def steps(self) -> int: ...

    @property
    def files(self) -> tuple[InputFile, ...]: ...

    def read(self) -> Generator[Piece, None, None]: ...


@dataclass(frozen=True)
class EpisodesPart:
    """The base of parts that hold whole episodes of one file."""

    episodes: tuple[Placed, ...]
    files: tuple[InputFile, ...]

    @property
    def steps(self) -> int:
        return sum(placed.steps for placed in self.episodes)


@dataclass(frozen=True)
class Plan:
    spec: Spec
    parts: Sequence[Part]
    facts: Json = field(default_factory=dict)
    """What the manifest should remember about the source."""
    checkpoints: Sequence[int] = ()
    """For each chosen episode, the checkpoint that it ended in; empty where the source has none."""


@dataclass(frozen=True)
class Request:
    """What the user asked of a source."""

    scratch: Place
    checkpoints: tuple[int, ...] | None = None
    rewards: str = "auto"
    only_newest: bool = False
    """The listing will stop early, so nothing may be read ahead."""
    skip_missing: bool = False


class Source(Protocol):
    @property
    def environment(self) -> str | None: ...

    @property
    def run(self) -> str: ...

    def files(self) -> list[Place] | None:
        """Every file that the result can depend on, found without reading any. None for data that is not in files."""

    def missing(self, request: Request) -> list[Place]: ...

    def episodes(self, request: Request) -> Iterator[Episode]:
        """Newest first, reading no more than the episodes taken so far need."""

    def plan(self, chosen: Sequence[Placed], request: Request) -> Plan: ...


def in_groups(chosen: Sequence[Placed]) -> Iterator[tuple[Placed, ...]]:
    """Consecutive episodes, about a part's worth at a time."""
    first = 0
    for index, placed in enumerate(chosen, start=1):
        if placed.row + placed.steps - chosen[first].row >= PART_STEPS or index == len(chosen):
            yield tuple(chosen[first:index])
            first = index


def check_actions(where: str | Place, action: Array, count: int, owner: str) -> None:
    if len(action) and not 0 <= action.min() <= action.max() < count:
        value = action.min() if action.min() < 0 else action.max()
        raise PhistoreError(f"{where} has action {value}, but the actions of {owner} are 0 to {count - 1}.")


def check_finite(where: str | Place, values: Array, what: str) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise PhistoreError(f"{where} has {what} that are NaN or infinite.")


def refuse_checkpoints(request: Request, what: str) -> None:
    if request.checkpoints is not None:
        raise PhistoreError(f"{what} has no checkpoints to choose from. Use --last or --fraction.")
