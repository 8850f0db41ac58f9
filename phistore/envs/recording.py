"""Recordings: logs of the joystick alone, from which the deterministic emulator gives the frames back.

Run as a module, this plays episodes and writes their frames and rewards to stdout. ale-py holds the GIL, so a process
of its own is the only way for emulation to use a second core.
"""

import subprocess
import sys
import zipfile
import zlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from phistore.envs.games import FRAME_SHAPE, MAX_STEPS, Game, game_named
from phistore.errors import PhistoreError
from phistore.spec import Array

_MAX_BYTES = 1 << 30


@dataclass(frozen=True)
class Recording:
    action: Array
    delay: Array
    """Per step: for how many of its 4 frames the previous action stuck."""
    length: Array
    """Per episode, like all that follow."""
    score: Array
    game_over: Array
    final_policy: Array
    frames_crc32: Array

    @classmethod
    def load(cls, path: Path, game: Game) -> "Recording":
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                    raise ValueError(f"it claims more than {_MAX_BYTES:,} bytes")
            with np.load(path, allow_pickle=False) as arrays:
                this = cls(*(arrays[field.name] for field in fields(cls)))
            this._check(game)
        except Exception as error:  # zipfile and NumPy have a dozen kinds for a damaged archive
            raise PhistoreError(f"{path} is not a whole recording of {game.name}: {error}.") from None
        return this

    def _check(self, game: Game) -> None:
        if any(array.dtype.kind not in "iu" for array in (self.action, self.delay, self.length, self.frames_crc32)):
            raise ValueError("its actions, delays, lengths and checksums must be integers")
        if self.final_policy.dtype != bool or not np.isfinite(self.score).all():
            raise ValueError("final_policy must be booleans, and its scores numbers")
        episodes = {
            array.shape for array in (self.length, self.score, self.game_over, self.final_policy, self.frames_crc32)
        }
        if episodes != {(self.length.size,)} or {self.action.shape, self.delay.shape} != {(self.length.sum(),)}:
            raise ValueError("its arrays differ in length")
        if not 0 < self.length.min() <= self.length.max() <= MAX_STEPS:
            raise ValueError(f"an episode is empty or longer than {MAX_STEPS:,} steps")
        if not 0 <= self.action.min() <= self.action.max() < len(game.action_set):
            raise ValueError(f"it has actions outside the game's {len(game.action_set)}")

    def steps(self, episode: int) -> slice:
        start = int(self.length[:episode].sum())
        return slice(start, start + int(self.length[episode]))


def replay(path: Path, game: Game, episodes: Sequence[int]) -> Generator[tuple[Array, Array, Array], None, None]:
    """For each episode: frames [T, 84, 84] uint8, actions [T], and rewards [T] clipped to [-1, 1]."""
    recording = Recording.load(path, game)
    command = [sys.executable, "-P", "-m", __name__, str(path), game.name, *map(str, episodes)]
    # In a session of its own, Ctrl-C reaches only the parent. If the parent dies, the next write ends the child.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as child:
        assert child.stdout and child.stderr
        try:
            for episode in episodes:
                steps = int(recording.length[episode])
                frames = child.stdout.read(steps * FRAME_SHAPE[0] * FRAME_SHAPE[1])
                rewards = child.stdout.read(steps * 4)
                if len(rewards) < steps * 4:
                    cause = child.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise PhistoreError(f"The emulator stopped while playing {path}: {cause or 'it was killed'}.")
                if zlib.crc32(frames) != recording.frames_crc32[episode]:
                    raise PhistoreError(f"{path}: episode {episode} does not give its recorded frames on {game.name}.")
                yield (
                    np.frombuffer(frames, np.uint8).reshape(steps, *FRAME_SHAPE),
                    recording.action[recording.steps(episode)].astype(np.int32),
                    np.frombuffer(rewards, np.float32).clip(-1, 1),
                )
        finally:
            child.kill()


def _play(path: Path, game: Game, episodes: list[int]) -> None:
    import ale_py
    import cv2

    recording = Recording.load(path, game)
    cv2.setNumThreads(0)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setFloat("repeat_action_probability", 0.0)
    console.setInt("random_seed", 0)
    console.loadROM(str(ale_py.roms.get_rom_path(game.rom)))
    power_on, buttons = console.cloneState(include_rng=True), console.getMinimalActionSet()
    for episode in episodes:
        console.restoreState(power_on)
        console.reset_game()
        steps = recording.steps(episode)
        frames, rewards, pressed = [], [], buttons[0]
        screen = console.getScreenGrayscale()
        for action, delay in zip(recording.action[steps].tolist(), recording.delay[steps].tolist(), strict=True):
            frames.append(cv2.resize(screen, FRAME_SHAPE, interpolation=cv2.INTER_AREA))
            inputs = [pressed] * delay + [buttons[action]] * (4 - delay)
            reward = sum(console.act(button) for button in inputs[:3])
            third = console.getScreenGrayscale()
            pressed = inputs[3]
            rewards.append(reward + console.act(pressed))
            screen = np.maximum(third, console.getScreenGrayscale())
        sys.stdout.buffer.write(np.stack(frames).data)
        sys.stdout.buffer.write(np.array(rewards, np.float32).data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _play(Path(sys.argv[1]), game_named(sys.argv[2]), [int(number) for number in sys.argv[3:]])
