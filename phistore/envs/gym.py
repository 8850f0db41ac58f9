"""Gymnasium environments, several at once."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from phistore.errors import PhistoreError
from phistore.spec import Array, Environment, Spec

MAX_STEPS = 27_000
"""The cap for an environment that has no time limit of its own."""


def discrete_actions(space: Any, where: str) -> int:
    if not isinstance(space, gymnasium.spaces.Discrete) or space.start != 0:
        kind = "continuous actions" if isinstance(space, gymnasium.spaces.Box) else "the action space"
        raise PhistoreError(f"{where} has {kind} {space}. Only discrete actions, counted from 0, are supported.")
    return int(space.n)


def make(environment: Environment, render: bool = False) -> Any:
    """Only registered ids are made, so no file can name a module to import."""
    name, protocol = environment.name, environment.protocol
    if protocol.get("wrappers"):
        raise PhistoreError(
            f"The data was logged in {name} under the wrappers {', '.join(protocol['wrappers'])}. "
            "From Python, pass evaluate a make_env that builds it the same way."
        )
    if name.startswith("ALE/") or "Frameskip" in name:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    if name not in gymnasium.registry:
        raise PhistoreError(f"Gymnasium has no environment {name!r}. Register it first, from Python.")
    options = {**protocol.get("kwargs", {}), **({"render_mode": "rgb_array"} if render else {})}
    try:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(name, max_episode_steps=protocol.get("max_steps"), **options)
    except gymnasium.error.Error as error:
        raise PhistoreError(f"Gymnasium cannot make {name}: {error}") from None


def describe(name: str) -> tuple[Environment, int]:
    """A registered environment, and its number of actions."""
    environment = Environment("gymnasium", name)
    with make(environment) as env:
        return environment, discrete_actions(env.action_space, name)


class GymPool:
    def __init__(self, spec: Spec, size: int, make_env: Callable[[], Any]) -> None:
        self._envs = [make_env() for _ in range(size)]
        first = self._envs[0]
        actions = discrete_actions(first.action_space, "The environment")
        if (first.observation_space.shape, actions) != (spec.frame_shape, spec.actions):
            raise PhistoreError(
                f"The environment has observations of {first.observation_space.shape} and {actions} actions, "
                f"and the data has {spec.frame_shape} and {spec.actions}."
            )
        self._limit = getattr(first.spec, "max_episode_steps", None) or MAX_STEPS
        self._steps = np.zeros(size, np.int64)
        self.stacks = np.zeros((size, spec.stack, *spec.frame_shape), spec.dtype)

    def reset(self, slots: Array, seeds: Array) -> None:
        for slot, seed in zip(slots, seeds.tolist(), strict=True):
            self.stacks[slot], self._steps[slot] = 0, 0
            self.stacks[slot, -1] = self._envs[slot].reset(seed=seed)[0]

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array]:
        rewards, over = np.zeros(len(slots)), np.zeros(len(slots), bool)
        self.stacks[slots, :-1] = self.stacks[slots, 1:]
        self._steps[slots] += 1
        for index, (slot, action) in enumerate(zip(slots, actions.tolist(), strict=True)):
            self.stacks[slot, -1], rewards[index], terminated, truncated, _ = self._envs[slot].step(action)
            over[index] = terminated or truncated or self._steps[slot] == self._limit
        return rewards, over

    def picture(self) -> Array:
        if self.stacks.dtype == np.uint8 and self.stacks.ndim >= 4:
            return np.array(self.stacks[0, -1])
        try:
            picture = self._envs[0].render()
        except gymnasium.error.Error as error:
            raise PhistoreError(f"The environment cannot draw itself for a GIF: {error}") from None
        if picture is None:
            raise PhistoreError("The environment cannot draw itself for a GIF. Make it with render_mode='rgb_array'.")
        return np.asarray(picture)

    def close(self) -> None:
        for env in self._envs:
            env.close()
