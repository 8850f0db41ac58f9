"""The Atari games: their names in any spelling, their action sets, and the ROMs that DQN Replay was logged on."""

import csv
import difflib
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from phistore.errors import PhistoreError
from phistore.spec import Environment, Spec

FRAME_SHAPE = (84, 84)
STACK = 4
MAX_STEPS = 27_000
"""The time-out: 108,000 emulator frames."""
_DECORATION = re.compile(r"^ALE[/_:-]|(NoFrameskip|Deterministic)?-v\d+$|_run_\d+$|\.(npz|bin)$", re.IGNORECASE)


@dataclass(frozen=True)
class Game:
    name: str
    rom: str
    action_set: tuple[int, ...]
    ale_py_md5: str
    dqn_replay_md5: str
    """Empty for games that are not in DQN Replay."""

    def spec(self, *, legacy_rom: bool, frame_shape: tuple[int, ...] = FRAME_SHAPE, clipped: bool = True) -> Spec:
        """Data of this game under Dopamine's protocol, logged on DQN Replay's ROM or on ale-py's."""
        protocol = {
            "rom": self.rom,
            "rom_md5": self.dqn_replay_md5 if legacy_rom and self.dqn_replay_md5 else self.ale_py_md5,
            "action_set": list(self.action_set),
            "frame_skip": 4,
            "sticky": 0.25,
            "max_steps": MAX_STEPS,
        }
        environment = Environment("atari", self.name, protocol)
        return Spec(frame_shape, "uint8", STACK, len(self.action_set), environment, clipped)


def _key(spelling: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _DECORATION.sub("", spelling).lower())


@cache
def _games() -> dict[str, Game]:
    rows = csv.DictReader(files("phistore.envs").joinpath("games.csv").read_text().splitlines())
    games = {
        _key(row["game"]): Game(
            row["game"],
            row["rom"],
            tuple(map(int, row["action_set"].split())),
            row["ale_py_md5"],
            row["dqn_replay_md5"],
        )
        for row in rows
    }
    return games | {"montezumasrevenge": games["montezumarevenge"], "upanddown": games["upndown"]}


def find_game(spelling: str) -> Game | None:
    """MsPacman, ms_pacman, Ms. Pac-Man, ALE/MsPacman-v5 and MsPacmanNoFrameskip-v0 are one game."""
    return _games().get(_key(spelling))


def game_named(spelling: str) -> Game:
    if game := find_game(spelling):
        return game
    close = [_games()[key].name for key in difflib.get_close_matches(_key(spelling), _games())]
    raise PhistoreError(
        f"{spelling!r} is not an Atari game." + (f" Did you mean {' or '.join(close)}?" if close else "")
    )
