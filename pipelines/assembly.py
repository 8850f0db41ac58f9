"""The last step of `convert`: the index, the per-row columns and the list of episodes, from the tasks' notes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from phistore.featurestore.files import digest, read_arrays
from phistore.featurestore.places import Place
from phistore.featurestore.shards import shard_set, write_shard
from phistore.pipelines.convert_tasks import notes_name, shard_name
from phistore.pipelines.sources.source import Ending, Placed
from phistore.spec import Array, Json

_SHARD_ROWS = 1 << 20


@dataclass
class Assembly:
    work: Place
    layout: Json = field(default_factory=dict)
    files: dict[str, Json] = field(default_factory=dict)

    def build(self, shards: int, placed: Sequence[Placed], checkpoints: Sequence[int]) -> str:
        """Write everything but the chunks. Returns a hash of the decoded content."""
        indexes = [read_arrays(self.work / notes_name(number), "index")["index"] for number in range(shards)]
        used = [number for number in range(shards) if len(indexes[number])]
        index = np.concatenate(
            [np.c_[indexes[number], np.full(len(indexes[number]), i)] for i, number in enumerate(used)]
        )
        row, length, offset, crc, file = index[np.argsort(index[:, 0])].T
        episodes = {**_episodes(placed), "checkpoint": np.array(checkpoints, np.int64)}
        total = int(episodes["length"].sum())
        assert np.array_equal(np.r_[0, length.cumsum()], np.r_[row, total]), "the chunks do not tile the rows"
        self.layout["chunks"] = [shard_name(number) for number in used]
        self._write("index", [self._shard("index", 0, {"row": row, "file": file.astype(np.int32), "offset": offset})])
        steps = []
        for start in range(0, total, _SHARD_ROWS):
            columns = self._steps(start, min(start + _SHARD_ROWS, total), {n: indexes[n] for n in used}, episodes)
            episodes["returns"] += np.bincount(columns["episode"], columns["reward"], len(placed))
            steps.append(self._shard(f"steps-{start // _SHARD_ROWS:05d}", start, columns))
        self._write("steps", steps)
        self._write("episodes", [self._shard("episodes", 0, episodes)])
        return digest(crc, *(episodes[name] for name in ("length", "terminated", "truncated", "whole")))

    def _shard(self, stem: str, first_row: int, columns: dict[str, Array]) -> Json:
        shard, self.files[f"{stem}.arrow"] = write_shard(self.work / "out" / f"{stem}.arrow", first_row, columns)
        return shard

    def _write(self, name: str, shards: list[Json]) -> None:
        self.layout[name] = shard_set(shards)

    def _steps(self, start: int, stop: int, indexes: dict[int, Array], episodes: dict[str, Array]) -> dict[str, Array]:
        action, reward = np.empty(stop - start, np.int32), np.empty(stop - start, np.float32)
        for number, index in indexes.items():
            first, length = index[:, 0], index[:, 1]
            if ((first < stop) & (first + length > start)).any():
                notes = read_arrays(self.work / notes_name(number), "action", "reward")
                position = np.repeat(first - start - (length.cumsum() - length), length) + np.arange(length.sum())
                inside = (position >= 0) & (position < stop - start)
                action[position[inside]], reward[position[inside]] = notes["action"][inside], notes["reward"][inside]
        ends = episodes["row"] + episodes["length"]
        episode = np.repeat(
            np.arange(len(ends), dtype=np.int32), ends.clip(start, stop) - episodes["row"].clip(start, stop)
        )
        is_last = np.zeros(stop - start, bool)
        is_last[ends[(start < ends) & (ends <= stop)] - 1 - start] = True
        return {
            "action": action,
            "reward": reward,
            "episode": episode,
            "terminated": is_last & episodes["terminated"][episode],
            "truncated": is_last & episodes["truncated"][episode],
            "has_next": ~is_last,
        }


def _episodes(placed: Sequence[Placed]) -> dict[str, Array]:
    return {
        "row": np.array([p.row for p in placed], np.int64),
        "length": np.array([p.steps for p in placed], np.int64),
        "returns": np.zeros(len(placed)),
        "terminated": np.array([p.episode.ending is Ending.TERMINATED for p in placed]),
        "truncated": np.array([p.episode.ending is Ending.TRUNCATED for p in placed]),
        "whole": np.array([p.episode.whole and not p.skip for p in placed]),
    }
