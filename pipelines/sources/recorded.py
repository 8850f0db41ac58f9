"""A recording as a source: its frames come from the emulator."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from phistore.envs.games import Game
from phistore.envs.recording import Recording, replay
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
        with contextlib.closing(replay(Path(self.files[0].path), self.game, numbers)) as played:
            for placed, arrays in zip(self.episodes, played, strict=True):
                yield Piece(placed, 0, *arrays)


class RecordingSource:
    run = "1"

    def __init__(self, path: Path, game: Game) -> None:
        self._path, self._game, self.environment = path, game, game.name

    def files(self) -> list[Path]:
        return [self._path]

    def missing(self, request: Request) -> list[Path]:
        return []

    def episodes(self, request: Request) -> Iterator[Episode]:
        refuse_checkpoints(request, str(self._path))
        recording = Recording.load(self._path, self._game)
        for number in reversed(range(len(recording.length))):
            ending = Ending.TERMINATED if recording.game_over[number] else Ending.TRUNCATED
            yield Episode((number,), int(recording.length[number]), ending)

    def plan(self, chosen: Sequence[Placed], request: Request) -> Plan:
        parts = [RecordingPart(group, (InputFile.of(self._path),), self._game) for group in in_groups(chosen)]
        recording = Recording.load(self._path, self._game)
        teachers = [placed for placed in chosen if recording.final_policy[placed.episode.address[0]]]
        facts = {
            "format": "recording",
            "training_log": True,
            "teacher_steps": sum(placed.steps for placed in teachers),
            "teacher_score": float(recording.score[recording.final_policy].mean()) if teachers else None,
        }
        return Plan(self._game.spec(legacy_rom=False), parts, facts)
