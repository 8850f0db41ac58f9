"""Writing episodes as DQN Replay's files, so that the demo and the benchmarks convert what users convert."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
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


def write_replay_logs(episodes: Iterable[tuple[Array, Array, Array]], folder: Path, capacity: int, level: int) -> None:
    """Each episode is its frames, actions and rewards. The original has a capacity of 1,000,000 and gzip's level 9."""
    folder.mkdir(parents=True)
    ring: dict[str, Array] = {
        "observation": np.zeros((capacity, *FRAME_SHAPE), np.uint8),
        "action": np.zeros(capacity, np.int32),
        "reward": np.zeros(capacity, np.float32),
        "terminal": np.zeros(capacity, np.uint8),
    }
    numbers = itertools.count()

    def save(count: int) -> None:
        checkpoint = Checkpoint(folder, next(numbers))
        extra = {"add_count": np.array(count), "invalid_range": np.arange(count - 1, count + 4) % capacity}
        for name, array in {**ring, **extra}.items():
            with gzip_ng.GzipNGFile(checkpoint.path(name), "wb", level) as file:
                np.save(file, array)

    count = 0
    for frames, action, reward in episodes:
        terminal = np.arange(len(action)) == len(action) - 1
        rows = [*[(0, 0, 0, 0)] * PADDING, *zip(frames, action, reward, terminal, strict=True)]
        for index, row in enumerate(rows):
            for column, value in zip(ring.values(), row, strict=True):
                column[count % capacity] = value
            count += 1
            if count % capacity == capacity - 1 and index >= PADDING:
                save(count)
    if count % capacity != capacity - 1:
        save(count % capacity)


def played(path: Path, game: Game) -> Iterator[tuple[Array, Array, Array]]:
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
