"""From paths as users give them to sources: which format, which game, which run."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from phistore.envs.games import Game, find_game
from phistore.errors import PhistoreError
from phistore.featurestore.places import Place
from phistore.pipelines.sources import dopamine, unplugged
from phistore.pipelines.sources.episodes import Known
from phistore.pipelines.sources.minari_data import minari_folder, open_minari
from phistore.pipelines.sources.recorded import RecordingSource
from phistore.pipelines.sources.source import Source

_DEPTH = 5
_UNFINISHED = (".gstmp", ".part", ".partial", ".crdownload", ".download", ".tmp", ".aria2")


@dataclass(frozen=True)
class _Run:
    """Atari data whose game is not settled yet."""

    path: Place
    open: Callable[[Game], Source]

    @property
    def game(self) -> Game | None:
        """The game that a nearby part of the path names, as in Pong/1/replay_logs."""
        return next(filter(None, map(find_game, self.path.parts[:-4:-1])), None)


def discover(paths: Sequence[Place], game: Game | None, known: Known) -> list[Source]:
    runs: list[_Run] = []
    others: list[Source] = []
    shards: list[Place] = []
    for path in dict.fromkeys(found for given in paths for found in _expand(given)):
        if path.is_dir():
            before = len(runs) + len(others) + len(shards)
            for folder, names in _walk(path):
                if data := minari_folder(folder):
                    others.append(open_minari(data, known))
                elif any(map(dopamine.FILE_NAME.fullmatch, names)):
                    runs.append(_Run(folder, partial(dopamine.DopamineSource, folder, run=_run_number(folder))))
                else:
                    shards += [folder / name for name in names if unplugged.FILE_NAME.fullmatch(name)]
            if len(runs) + len(others) + len(shards) == before:
                runs += _recordings(path)
        elif path.suffix == ".npz":
            runs.append(_Run(path, partial(RecordingSource, path)))
        elif dopamine.FILE_NAME.fullmatch(path.name) or minari_folder(path.parent):
            raise PhistoreError(f"{path} is one file of several. Give its folder: {path.parent}")
        elif not path.name.endswith(_UNFINISHED) or len(paths) == 1:
            shards.append(path)
    return [*_settle(runs + _unplugged_runs(shards), game), *others]


def _expand(path: Place) -> list[Place]:
    """A path that exists is never a glob, and nor are the folders on the way to one."""
    path = path.resolve() if isinstance(path, Path) and ".." in path.parts else path
    if path.exists():
        return [path]
    base = path
    while not base.exists() and base != base.parent:
        base = base.parent
    pattern = "/".join(path.parts[len(base.parts) :])
    is_glob = re.search(r"[*?\[]", pattern) and "***" not in pattern
    matches: list[Place] = sorted(base.glob(pattern), key=_order) if is_glob else []
    data = [m for m in matches if m.is_dir() or m.suffix == ".npz" or unplugged.FILE_NAME.fullmatch(m.name)]
    if not matches:
        raise PhistoreError(f"{path} does not exist.")
    return data or matches


def _order(path: Place) -> tuple[str, ...]:
    return path.parts


def _walk(top: Place, depth: int = 0) -> Iterator[tuple[Place, list[str]]]:
    entries: list[Place] = sorted((entry for entry in top.iterdir() if not entry.name.startswith(".")), key=_order)
    yield top, [entry.name for entry in entries if not entry.is_dir()]
    if depth < _DEPTH and not minari_folder(top):
        # A run's own training checkpoints repeat what its replay_logs hold.
        for folder in [top / "replay_logs"] if (top / "replay_logs").is_dir() else entries:
            if folder.is_dir() and (not isinstance(folder, Path) or os.access(folder, os.R_OK)):
                yield from _walk(folder, depth + 1)


def _recordings(folder: Place) -> list[_Run]:
    paths: list[Place] = [path for path in sorted(folder.glob("*.npz"), key=_order) if find_game(path.name)]
    if not paths:
        raise PhistoreError(
            f"{folder} holds no DQN Replay or Dopamine checkpoints, RL Unplugged files, Minari dataset or recordings."
        )
    return [_Run(path, partial(RecordingSource, path)) for path in paths]


def _run_number(folder: Place) -> str:
    matches = (re.fullmatch(r"(?:\w*run_?)?(\d+)", part) for part in folder.parts[:-3:-1])
    return next((match[1] for match in matches if match), "1")


def _unplugged_runs(shards: list[Place]) -> list[_Run]:
    groups: dict[tuple[Place, str], list[Place]] = {}
    for path in dict.fromkeys(shards):
        match = unplugged.FILE_NAME.fullmatch(path.name)
        groups.setdefault((path.parent, (match and match["run"]) or _run_number(path.parent)), []).append(path)
    return [
        _Run(paths[0], partial(unplugged.UnpluggedSource, paths, run=run))
        for (_, run), paths in sorted(groups.items(), key=lambda item: (item[0][0].parts, item[0][1]))
    ]


def _settle(runs: list[_Run], game: Game | None) -> list[Source]:
    """`game` picks among several games, and otherwise says which game the data is."""
    if game and len({run.game for run in runs} - {None}) > 1:
        chosen = [run for run in runs if run.game == game]
        if not chosen:
            raise PhistoreError(f"The source holds several games, as in {runs[0].path}, but not {game.name}.")
        runs = chosen
    sources = []
    for run in runs:
        settled = game or run.game
        if settled is None:
            raise PhistoreError(f"{run.path} does not say which game it is. Name it with --game.")
        sources.append(run.open(settled))
    return sources
