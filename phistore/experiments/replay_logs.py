"""Writing a recording as DQN Replay's files, so that the demo converts what users convert."""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from zlib_ng import gzip_ng

from phistore.envs.games import FRAME_SHAPE, Game
from phistore.envs.recording import Recording, replay
from phistore.pipelines.beam import cores
from phistore.pipelines.sources.ring import PADDING, Checkpoint
from phistore.progress import bar
from phistore.spec import Array

CAPACITY = 25_000
"""Rows a checkpoint. The original has 1,000,000."""


def write_replay_logs(recording: Path, game: Game, folder: Path) -> None:
    folder.mkdir(parents=True)
    ring: dict[str, Array] = {
        "observation": np.zeros((CAPACITY, *FRAME_SHAPE), np.uint8),
        "action": np.zeros(CAPACITY, np.int32),
        "reward": np.zeros(CAPACITY, np.float32),
        "terminal": np.zeros(CAPACITY, np.uint8),
    }
    numbers = itertools.count()

    def save(count: int) -> None:
        checkpoint = Checkpoint(folder, next(numbers))
        extra = {"add_count": np.array(count), "invalid_range": np.arange(count - 1, count + 4) % CAPACITY}
        for name, array in {**ring, **extra}.items():
            with gzip_ng.GzipNGFile(checkpoint.path(name), "wb", 1) as file:
                np.save(file, array)

    count = 0
    for frames, action, reward in _played(recording, game):
        terminal = np.arange(len(action)) == len(action) - 1
        rows = [*[(0, 0, 0, 0)] * PADDING, *zip(frames, action, reward, terminal, strict=True)]
        for index, row in enumerate(rows):
            for column, value in zip(ring.values(), row, strict=True):
                column[count % CAPACITY] = value
            count += 1
            if count % CAPACITY == CAPACITY - 1 and index >= PADDING:
                save(count)
    save(count % CAPACITY)


def _played(path: Path, game: Game) -> Iterator[tuple[Array, Array, Array]]:
    """The episodes in order. Each core has an emulator, and they take turns."""
    lengths = Recording.load(path, game).length
    workers = min(cores(), 8, len(lengths))
    with contextlib.ExitStack() as stack:
        shares = [range(first, len(lengths), workers) for first in range(workers)]
        players = [stack.enter_context(contextlib.closing(replay(path, game, share))) for share in shares]
        pool = stack.enter_context(ThreadPoolExecutor(workers))
        progress = stack.enter_context(bar("emulate", int(lengths.sum()), "steps"))
        pending = [pool.submit(next, player, None) for player in players]
        for number in range(len(lengths)):
            episode = pending[number % workers].result()
            assert episode
            pending[number % workers] = pool.submit(next, players[number % workers], None)
            progress.update(len(episode[1]))
            yield episode
