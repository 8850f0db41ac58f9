"""DQN Replay, and Dopamine's ordinary training checkpoints, which have the same files.

The listing walks back through the checkpoints on a timeline of rows that ends at 0. Each row is taken from the newest
checkpoint that has it, so overlapping files give no row twice.
"""

import bisect
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from phistore.envs.games import MAX_STEPS, Game
from phistore.errors import PhistoreError
from phistore.featurestore.places import Place
from phistore.pipelines.sources.ring import ARRAYS, PADDING, Checkpoint, Ring
from phistore.pipelines.sources.source import (
    Ending,
    Episode,
    InputFile,
    Piece,
    Placed,
    Plan,
    Request,
    check_actions,
    check_finite,
)
from phistore.progress import note
from phistore.spec import Array

FILE_NAME = re.compile(rf"(?:{'|'.join(map(re.escape, ARRAYS))})_ckpt\.(0|[1-9][0-9]{{0,8}})\.gz")


@dataclass(frozen=True)
class _Window:
    """The rows [start, stop) of the timeline, and the checkpoint that they are taken from."""

    checkpoint: Checkpoint
    capacity: int
    start: int
    stop: int
    first_slot: int


@dataclass(frozen=True)
class _Segment:
    """Consecutive slots: steps of one episode, or the padding before it where `step` is negative."""

    slot: int
    count: int
    placed: Placed
    step: int


@dataclass(frozen=True)
class DopaminePart:
    checkpoint: Checkpoint
    capacity: int
    frame_shape: tuple[int, ...]
    game: Game
    segments: tuple[_Segment, ...]
    files: tuple[InputFile, ...]

    @property
    def steps(self) -> int:
        return sum(max(0, s.step + s.count - max(s.step, s.placed.skip)) for s in self.segments)

    def read(self) -> Generator[Piece, None, None]:
        path = self.checkpoint.path
        action, reward = (self.checkpoint.column(name, self.capacity) for name in ("action", "reward"))
        used = np.concatenate([np.arange(segment.slot, segment.slot + segment.count) for segment in self.segments])
        check_actions(path("action"), action[used], len(self.game.action_set), self.game.name)
        check_finite(path("reward"), reward[used], "rewards")
        with self.checkpoint.frames(self.capacity) as stream:
            if stream.shape[1:] != self.frame_shape:
                raise PhistoreError(f"{path('observation')} has frames of {stream.shape[1:]}, not {self.frame_shape}.")
            for segment in self.segments:
                for slot, frames in stream.blocks(segment.slot, segment.slot + segment.count):
                    slots = slice(slot, slot + len(frames))
                    if segment.step >= 0:
                        yield Piece(
                            segment.placed, segment.step + slot - segment.slot, frames, action[slots], reward[slots]
                        )
                    elif frames.any():
                        stream.finish()  # a wrong gzip checksum is the better explanation
                        raise PhistoreError(
                            f"{path('observation')} has no padding at row {slot}, where {path('terminal')} puts it. "
                            "The files are from different runs, or the frame stack was not 4."
                        )
            stream.finish()


class DopamineSource:
    def __init__(self, folder: Place, game: Game, run: str) -> None:
        self._folder, self._game = folder, game
        self.environment, self.run = game.name, run
        self._numbers = sorted({int(m[1]) for path in folder.iterdir() if (m := FILE_NAME.fullmatch(path.name))})
        self._windows: list[_Window] = []
        self._gaps: list[int] = []
        self._ends: dict[int, int] = {}  # each checkpoint's number, by where it ends on the timeline

    def files(self) -> list[Place]:
        paths: list[Place] = sorted(self._folder.iterdir(), key=str)
        return [path for path in paths if FILE_NAME.fullmatch(path.name) and path.is_file()]

    def missing(self, request: Request) -> list[Place]:
        paths = (
            Checkpoint(self._folder, n).path(array) for n in request.checkpoints or self._numbers for array in ARRAYS
        )
        return [path for path in paths if not path.is_file()]

    def episodes(self, request: Request) -> Iterator[Episode]:
        numbers = [*(request.checkpoints or self._numbers)]
        if request.skip_missing:
            numbers = [n for n in numbers if all(Checkpoint(self._folder, n).path(a).is_file() for a in ARRAYS)]
        if not numbers:
            return
        ring = Ring(Checkpoint(self._folder, numbers.pop()), None)
        walk = _Walk(0)
        end = start = 0  # where `ring` ends on the timeline, and the oldest row listed so far
        while True:
            self._ends[end] = ring.checkpoint.number
            if request.only_newest:  # this may be enough; if not, the older file can show that `ring` holds more
                start = yield from self._extend(ring, end, start, walk)
            older = Ring(Checkpoint(self._folder, numbers.pop()), ring.capacity) if numbers else None
            ahead = ring.follows(older) if older else None
            start = yield from self._extend(ring, end, start, walk)
            if older is None or ahead is None:
                padding = PADDING if ring.rows < ring.capacity else ring.leading_padding(ring.slots(end - start))
                yield from walk.episode(start + padding, has_start=padding > 0 or ring.follows_lost_lap(older))
                if older is None:
                    return
                self._gaps.append(older.checkpoint.number)
                end = start = start - 1
                walk = _Walk(end)
            else:
                end -= ahead
            ring = older

    def _extend(self, ring: Ring, end: int, listed: int, walk: "_Walk") -> Generator[Episode, None, int]:
        """List the rows of `ring` that are older than `listed`. Returns the new oldest row."""
        start = end - ring.rows
        if start >= listed:
            return listed
        slots = ring.slots(ring.rows, end - listed + 1)
        self._windows.append(_Window(ring.checkpoint, ring.capacity, start, listed, int(slots[0])))
        if ring.terminal[slots].max() > 1:
            raise PhistoreError(f"{ring.checkpoint.path('terminal')} holds values other than 0 and 1.")
        yield from walk.back(ring, slots, start, self._hides_timeouts(ring))
        return start

    def _hides_timeouts(self, ring: Ring) -> bool:
        """Since 2021 Dopamine may store a time-out with terminal = 0. DQN Replay's logger never did."""
        if self._folder.name == "checkpoints":
            return True
        if (self._folder / f"episode_end_indices_ckpt.{ring.checkpoint.number}.gz").exists():
            return True  # this pickle is never opened; the padding says the same
        ends = np.flatnonzero(np.r_[1, ring.terminal[ring.slots(ring.rows)], 1])
        from_logger = ring.regular or (ring.count < ring.capacity and ring.rows == ring.capacity)
        return not from_logger or np.diff(ends).max() > MAX_STEPS + PADDING + 1

    def plan(self, chosen: Sequence[Placed], request: Request) -> Plan:
        starts = [placed.episode.address[0] for placed in chosen]
        segments: dict[Checkpoint, list[_Segment]] = {}
        for window in reversed(self._windows):
            near = chosen[
                max(0, bisect.bisect(starts, window.start) - 1) : bisect.bisect(starts, window.stop + PADDING)
            ]
            segments.setdefault(window.checkpoint, []).extend(s for placed in near for s in _segments(window, placed))
        needed = {checkpoint: found for checkpoint, found in segments.items() if any(s.step >= 0 for s in found)}
        capacity = self._windows[0].capacity
        shapes = []
        for checkpoint in needed:
            with checkpoint.frames(capacity) as stream:
                shapes.append(stream.shape[1:])
        parts = [
            DopaminePart(
                checkpoint,
                capacity,
                shapes[0],
                self._game,
                tuple(sorted(found, key=lambda segment: segment.slot)),
                tuple(InputFile.of(checkpoint.path(array)) for array in ARRAYS),
            )
            for checkpoint, found in needed.items()
        ]
        gaps = sorted(self._gaps)
        if gaps and request.checkpoints is None:
            note(f"{self._folder}: the log has a gap after checkpoint {', '.join(map(str, gaps))}; no step crosses it.")
        facts = {
            "format": "dopamine",
            "training_log": True,
            "checkpoints": [c.number for c in needed],
            "gaps_after": gaps,
        }
        ends = sorted(self._ends)
        ended_in = [self._ends[ends[bisect.bisect_left(ends, p.episode.address[0] + p.episode.length)]] for p in chosen]
        return Plan(self._game.spec(legacy_rom=True, frame_shape=shapes[0]), parts, facts, ended_in)


class _Walk:
    """Finds episodes going backwards through rows that have no gap between them."""

    def __init__(self, end: int) -> None:
        self._stop, self._ending = end, Ending.CUT
        self._blank_ahead: Array = np.zeros(0, bool)

    def back(self, ring: Ring, slots: Array, start: int, find_timeouts: bool) -> Iterator[Episode]:
        terminal = ring.terminal[slots] != 0
        ends = terminal.copy()
        if find_timeouts:
            # Exactly three blank rows between real ones are padding, whatever the terminal flag says.
            blank = np.r_[ring.blank[slots], self._blank_ahead, np.zeros(PADDING + 1, bool)]
            runs = np.lib.stride_tricks.sliding_window_view(blank, PADDING + 2)[: len(slots)]
            ends |= (runs == [False, *[True] * PADDING, False]).all(axis=1)
            self._blank_ahead = blank[: PADDING + 1]
        else:
            self._blank_ahead = np.zeros(0, bool)
        for index in np.flatnonzero(ends)[::-1].tolist():
            stop = start + index + 1
            if stop < self._stop <= stop + PADDING:
                raise PhistoreError(
                    f"{ring.checkpoint.path('terminal')} has an episode's end with no padding after it."
                )
            yield from self.episode(stop + PADDING, has_start=True)
            self._stop = stop
            self._ending = Ending.TERMINATED if terminal[index] else Ending.TRUNCATED

    def episode(self, start: int, has_start: bool) -> Iterator[Episode]:
        length = self._stop - start
        # In DQN Replay a time-out has terminal = 1, and only its length gives it away.
        ending = Ending.TRUNCATED if self._ending is Ending.TERMINATED and length == MAX_STEPS else self._ending
        if length > 0:
            yield Episode((start,), length, ending, has_start)


def _segments(window: _Window, placed: Placed) -> Iterator[_Segment]:
    """The slots of `window` that an episode needs: its padding, to be checked, and its steps."""
    origin, episode = placed.episode.address[0], placed.episode
    padding = PADDING if episode.has_start and not placed.skip else 0
    for first, last in ((-padding, 0), (max(0, placed.skip - PADDING), episode.length)):
        row, stop = max(origin + first, window.start), min(origin + last, window.stop)
        while row < stop:
            slot = (window.first_slot + row - window.start) % window.capacity
            count = min(stop - row, window.capacity - slot)
            yield _Segment(slot, count, placed, row - origin)
            row += count
