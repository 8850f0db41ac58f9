"""A recording as a source: its frames come from the emulator."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from phistore.envs.games import Game
from phistore.envs.recording import Recording, replay
from phistore.featurestore.places import Place, on_disk
from phistore.pipelines.sources.source import (
    Ending,
    Episode,
    EpisodesPart,
    InputFile,
    Piece,
    Placed,
    Plan,
    Request,
    in_groups,
    refuse_checkpoints,
)


@dataclass(frozen=True)
class RecordingPart(EpisodesPart):
    game: Game

    def read(self) -> Generator[Piece, None, None]:
        numbers = [placed.episode.address[0] for placed in self.episodes]
        with on_disk(self.files[0].place) as path, contextlib.closing(replay(path, self.game, numbers)) as played:
            for placed, arrays in zip(self.episodes, played, strict=True):
                yield Piece(placed, 0, *arrays)


class RecordingSource:
    run = "1"

    def __init__(self, path: Place, game: Game) -> None:
        self._path, self._game, self.environment = path, game, game.name

    def files(self) -> list[Place]:
        return [self._path]

    @cached_property
    def _recording(self) -> Recording:
        with on_disk(self._path) as path:
            return Recording.load(path, self._game)

    def missing(self, request: Request) -> list[Place]:
        return []

    def episodes(self, request: Request) -> Iterator[Episode]:
        refuse_checkpoints(request, str(self._path))
        recording = self._recording
        for number in reversed(range(len(recording.length))):
            ending = Ending.TERMINATED if recording.game_over[number] else Ending.TRUNCATED
            yield Episode((number,), int(recording.length[number]), ending)

    def plan(self, chosen: Sequence[Placed], request: Request) -> Plan:
        parts = [RecordingPart(group, (InputFile.of(self._path),), self._game) for group in in_groups(chosen)]
        recording = self._recording
        teachers = [placed for placed in chosen if recording.final_policy[placed.episode.address[0]]]
        facts = {
            "format": "recording",
            "training_log": True,
            "teacher_steps": sum(placed.steps for placed in teachers),
            "teacher_score": float(recording.score[recording.final_policy].mean()) if teachers else None,
        }
        return Plan(self._game.spec(legacy_rom=False), parts, facts)
