"""The benchmarks' inputs. Each is made from a bundled recording when it is first needed, and then kept."""

import contextlib
import gzip
import itertools
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import phistore
from phistore.experiments.replay_logs import write_replay_logs
from phistore.featurestore import records
from phistore.pipelines.sources.ring import PADDING

RECORDINGS = Path(__file__).parent / "recordings"
"""About 400,000 steps of each game: whole episodes, evenly spaced over a DQN agent's training."""
SIZES = {"small": (1, 10_100), "large": (2, 1_010_000)}
"""Checkpoints, and the rows of each. Less their padding, they hold just over 10,000 and 2,000,000 steps."""
UPDATES = 500


def emulated(game, work):
    """The recording as a dataset, in the store that all games share."""
    phistore.convert(RECORDINGS / f"{game}.npz", name=game, store=work / "recordings")
    return phistore.Store(work / "recordings").dataset(game)


@contextlib.contextmanager
def _making(folder):
    partial = folder.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    partial.rename(folder)


@dataclass(frozen=True)
class Case:
    game: str
    size: str
    work: Path

    @property
    def folder(self):
        return self.work / f"{self.game}-{self.size}"

    @property
    def capacity(self):
        return SIZES[self.size][1]

    def _episodes(self):
        """The recording's last episodes, or for a large case all of them, over and over."""
        dataset, rows = emulated(self.game, self.work), SIZES[self.size][0] * self.capacity - 1
        count = len(dataset.episode_table.row)
        for number in itertools.cycle(range(count)) if rows > len(dataset) else reversed(range(count)):
            episode = dataset.episodes(number).first(rows - PADDING)
            yield episode.frames(slice(None)), episode.action[:], episode.reward[:]
            if (rows := rows - PADDING - len(episode)) <= PADDING:
                return

    @cached_property
    def replay(self):
        """DQN Replay's files."""
        folder = self.folder / "dqn" / self.game.title() / "1" / "replay_logs"
        if not folder.exists():
            with _making(folder) as partial:
                write_replay_logs(self._episodes(), partial, self.capacity, level=6)
        return folder

    @cached_property
    def unplugged(self):
        """The same steps as RL Unplugged's episode files. OpenCV's defaults give the PNG settings of the real ones."""
        import cv2

        folder, shards = self.folder / "unplugged" / self.game.title(), 2 if self.size == "small" else 20
        if not folder.exists():
            with _making(folder) as partial, contextlib.ExitStack() as stack:
                partial.mkdir(parents=True)
                names = (f"run_1-{shard:05d}-of-{shards:05d}" for shard in range(shards))
                files = [stack.enter_context(gzip.open(partial / name, "wb", 6)) for name in names]
                for file, (frames, action, reward) in zip(itertools.cycle(files), self._episodes()):
                    example = records.Example()
                    features = example.features.feature
                    features["observations"].bytes_list.value.extend(
                        cv2.imencode(".png", f)[1].tobytes() for f in frames
                    )
                    features["actions"].int64_list.value.extend(action)
                    features["clipped_rewards"].float_list.value.extend(np.r_[reward[1:], 0])
                    features["discounts"].float_list.value.extend(np.r_[np.ones(len(action) - 1), 0])
                    file.write(records.frame(example.SerializeToString()))
        return folder

    @cached_property
    def store(self):
        """It has the dataset `data`."""
        phistore.convert(self.replay, name="data", store=self.folder / "store")
        return self.folder / "store"

    @cached_property
    def steps(self):
        return len(phistore.Store(self.store).dataset("data"))
