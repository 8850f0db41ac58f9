"""RL Unplugged's episode files for one run of one game.

In the 2021 files, rewards[t] is what actions[t + 1] earned. Whether the later files share that fault is not known, so
it is decided from the data where that is possible, and asked for where it is not.
"""

import itertools
import re
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from phistore.envs.games import MAX_STEPS, STACK, Game
from phistore.errors import PhistoreError
from phistore.featurestore.places import Place
from phistore.pipelines.beam import cores
from phistore.pipelines.sources.source import (
    Ending,
    Episode,
    EpisodesPart,
    InputFile,
    Piece,
    Placed,
    Plan,
    Request,
    check_actions,
    check_finite,
)
from phistore.pipelines.sources.unplugged_records import decode_frames, open_records, parse_record
from phistore.progress import bar, note

FILE_NAME = re.compile(
    r"(?P<stem>run_(?P<run>\d+)|rlu_atari\w*-(?:train|checkpoint_(?P<split>\d+))\.tfrecord)"
    r"-(?P<shard>\d{5})-of-(?P<shards>\d{5})(?P<suffix>\.gz|\.tfrecords?)?"
)
_BLOCK = 128


@dataclass(frozen=True)
class _Summary:
    episode: Episode
    """Its address is the file, the record and the checkpoint."""
    number: int
    schema: str
    has_rewards: bool
    last_rewards: tuple[float, ...]
    """The stored rewards of the last two steps."""

    @property
    def checkpoint(self) -> int:
        return self.episode.address[2]


@dataclass(frozen=True)
class UnpluggedPart(EpisodesPart):
    early_rewards: bool

    def read(self) -> Generator[Piece, None, None]:
        path = self.files[0].place
        wanted = {placed.episode.address[1]: placed for placed in self.episodes}
        with open_records(path) as payloads:
            for index, payload in enumerate(itertools.islice(payloads, max(wanted) + 1)):
                if placed := wanted.get(index):
                    record = parse_record(path, payload)
                    # The first step's own reward is lost. It is 0 in every game that starts with nothing to hit.
                    reward = np.r_[np.float32(0), record.reward[:-1]] if self.early_rewards else record.reward
                    for start in range(max(0, placed.skip - STACK + 1), placed.episode.length, _BLOCK):
                        steps = slice(start, start + _BLOCK)
                        yield Piece(
                            placed, start, decode_frames(record.pngs[steps]), record.action[steps], reward[steps]
                        )


class UnpluggedSource:
    def __init__(self, paths: Sequence[Place], game: Game, run: str) -> None:
        self._paths, self._game = sorted(paths, key=str), game
        self.environment, self.run = game.name, run
        self._seen: list[_Summary] = []

    def files(self) -> list[Place]:
        return self._paths

    def missing(self, request: Request) -> list[Place]:
        """Shards that the names of the others imply. People often fetch only some, so this is no error."""
        expected = {
            path.with_name(f"{m['stem']}-{shard:05d}-of-{m['shards']}{m['suffix'] or ''}")
            for path in self._paths
            if (m := FILE_NAME.fullmatch(path.name))
            for shard in range(int(m["shards"]))
        }
        return sorted((path for path in expected if _wanted(path, request) and not path.exists()), key=str)

    def episodes(self, request: Request) -> Iterator[Episode]:
        if missing := self.missing(request):
            note(f"{missing[0]} and {len(missing) - 1} more shards are absent; the rest are converted.")
        paths = [path for path in self._paths if _wanted(path, request)]
        if all(_checkpoint_of(path) is not None for path in paths) and request.only_newest:
            groups = [list(group) for _, group in itertools.groupby(paths, _checkpoint_of)]
        else:
            groups = [paths]
        for group in reversed(groups):
            for summary in reversed(self._survey(group)):
                if summary.checkpoint < 0 and request.checkpoints is not None:
                    raise PhistoreError(f"{group[0]} does not say which checkpoint an episode is from. Use --fraction.")
                if request.checkpoints is None or summary.checkpoint in request.checkpoints:
                    yield summary.episode

    def _survey(self, paths: list[Place]) -> list[_Summary]:
        """The episodes of some files, in time order where the records give it."""
        found: list[_Summary] = []
        pool = ThreadPoolExecutor(cores())
        try:
            with bar("list episodes", len(paths), "files") as progress:
                for summaries in pool.map(self._summarise, paths):
                    found += summaries
                    progress.update()
        finally:
            pool.shutdown(cancel_futures=True)
        self._seen += found
        if any(summary.checkpoint < 0 for summary in found):
            return found
        return sorted(found, key=lambda summary: (summary.checkpoint, summary.number))

    def _summarise(self, path: Place) -> list[_Summary]:
        found = []
        with open_records(path) as payloads:
            for index, payload in enumerate(payloads):
                record = parse_record(path, payload)
                check_actions(path, record.action, len(self._game.action_set), self._game.name)
                check_finite(path, record.reward, "rewards")
                length = len(record.action)
                ending = Ending.TERMINATED if record.terminal and length != MAX_STEPS else Ending.TRUNCATED
                episode = Episode((self._paths.index(path), index, record.checkpoint), length, ending)
                last = tuple(record.reward[-2:].tolist())
                found.append(_Summary(episode, record.number, record.schema, bool(record.reward.any()), last))
        if not found:
            raise PhistoreError(f"{path} is empty. Copy or download it again.")
        return found

    def plan(self, chosen: Sequence[Placed], request: Request) -> Plan:
        schemas = sorted({summary.schema for summary in self._seen})
        if len(schemas) > 1:
            raise PhistoreError(f"{self._paths[0].parent} mixes the schemas {schemas}. Convert them separately.")
        checkpoints = [placed.episode.address[2] for placed in chosen]
        if request.only_newest and checkpoints[0] < 0:
            note(f"{self._paths[0]} has no time order, so --last takes the last steps in file order.")
        alignment, reason = self._alignment(schemas[0], request.rewards)
        by_file: dict[int, list[Placed]] = {}
        for placed in chosen:
            by_file.setdefault(placed.episode.address[0], []).append(placed)
        parts = [
            UnpluggedPart(tuple(episodes), (InputFile.of(self._paths[index]),), alignment == "early")
            for index, episodes in by_file.items()
        ]
        facts = {
            "format": "rl_unplugged",
            "training_log": checkpoints[0] >= 0,
            "schema": schemas[0],
            "rewards": alignment,
            "rewards_decided_by": reason,
        }
        return Plan(self._game.spec(legacy_rom=True), parts, facts, checkpoints)

    def _alignment(self, schema: str, asked: str) -> tuple[str, str]:
        if asked != "auto":
            return asked, "--rewards"
        if schema == "episodes":
            return "early", "the schema: the emulator confirms it for the 2021 files"
        endings = [s.last_rewards for s in self._seen if s.episode.ending is Ending.TERMINATED and s.episode.length > 1]
        if any(last for _, last in endings):
            return "aligned", "the data: an episode has a reward on its last step, which a shift would have emptied"
        if self._game.name == "Pong" and endings and all(before for before, _ in endings):
            return "early", "the data: the point that ends each game of Pong is on the step before the last"
        if not any(summary.has_rewards for summary in self._seen):
            return "aligned", "the data: it has no rewards to shift"
        raise PhistoreError(
            f"{self._paths[0]}: the data does not show whether its rewards are stored one step early, as they are in "
            "the 2021 files. Pass --rewards early or --rewards aligned. "
            "Converting a Pong file of the same release tells which."
        )


def _checkpoint_of(path: Place) -> int | None:
    """A file's checkpoint, where its name gives it: the ordered files have one shard for each of 49 or 50."""
    match = FILE_NAME.fullmatch(path.name)
    if match and match["split"]:
        return int(match["split"])
    return int(match["shard"]) if match and match["run"] and 1 < int(match["shards"]) <= 51 else None


def _wanted(path: Place, request: Request) -> bool:
    return request.checkpoints is None or _checkpoint_of(path) in (None, *request.checkpoints)
