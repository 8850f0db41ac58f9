"""ale-py's vector environment, under the protocol that DQN Replay was logged with."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ale_py
import numpy as np

from phistore.envs.games import FRAME_SHAPE, STACK
from phistore.errors import PhistoreError
from phistore.progress import note
from phistore.spec import Array, Environment, Spec

INSTALLED = "installed"


def find_rom(environment: Environment, asked: str | None) -> tuple[Path, bool]:
    """The ROM to play, and whether it is the one that the data was logged on."""
    protocol, installed = environment.protocol, asked in (None, INSTALLED)
    path = ale_py.roms.get_rom_path(protocol["rom"]) if installed else Path(str(asked))
    with path.open("rb") as file:
        md5 = hashlib.md5(file.read(1 << 20), usedforsecurity=False).hexdigest()
    if md5 == protocol["rom_md5"]:
        return path, True
    if asked == INSTALLED:
        note(f"This ROM of {environment.name} is not DQN Replay's. Scores on it do not compare with published ones.")
        return path, False
    raise PhistoreError(
        f"{path} is not the ROM that DQN Replay's {environment.name} was logged on (MD5 {protocol['rom_md5']}, from "
        f"atari-py 0.2.5 or older), so scores could be wrong. "
        f"Pass that one with --rom PATH, or accept ale-py's with --rom {INSTALLED}."
    )


class AtariPool:
    def __init__(self, spec: Spec, size: int, rom: Path) -> None:
        assert spec.environment
        protocol = spec.environment.protocol
        if (spec.frame_shape, spec.stack, spec.dtype) != (FRAME_SHAPE, STACK, "uint8"):
            raise PhistoreError(f"The data is {spec.describe()}, and the emulator gives uint8 states of (84, 84, 4).")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        # This is what AtariVectorEnv wraps; that class cannot load a ROM from a path. Each slot has its own, with its
        # own thread, because one of many slots would keep emulating those whose episodes are over.
        self._threads = ThreadPoolExecutor(os.cpu_count())  # loading a ROM takes as long as 200 steps

        def load(_: int) -> Any:
            return ale_py.ALEVectorInterface(
                rom_path=rom,
                num_envs=1,
                frame_skip=protocol["frame_skip"],
                stack_num=STACK,
                max_episode_steps=protocol["max_steps"] * protocol["frame_skip"],  # counted in emulator frames
                # ale-py's defaults for these four differ from the data's protocol.
                repeat_action_probability=protocol["sticky"],
                noop_max=0,
                use_fire_reset=False,
                reward_clipping=False,
            )

        self._envs = [*self._threads.map(load, range(size))]
        action_set = [action.value for action in self._envs[0].get_action_set()]
        if action_set != protocol["action_set"]:
            raise PhistoreError(f"{rom} has the actions {action_set}, and the data has {protocol['action_set']}.")
        self.stacks: Array = np.zeros((size, STACK, *FRAME_SHAPE), np.uint8)

    def reset(self, slots: Array, seeds: Array) -> None:
        def reset(slot: int, seed: int) -> Any:
            return self._envs[slot].reset([0], [seed])[0][0]

        self.stacks[slots] = [*self._threads.map(reset, slots, seeds.tolist())]

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array]:
        for slot, action in zip(slots, actions.tolist(), strict=True):
            self._envs[slot].send([action], [1.0])
        rewards, over = np.zeros(len(slots)), np.zeros(len(slots), bool)
        for index, slot in enumerate(slots):
            self.stacks[slot], reward, terminated, truncated, _ = self._envs[slot].recv()
            rewards[index], over[index] = reward[0], terminated[0] or truncated[0]
        return rewards, over

    def picture(self) -> Array:
        return np.array(self.stacks[0, -1])

    def close(self) -> None:
        self._threads.shutdown()
        self._envs.clear()
