"""The papers' small environments. Importing this registers them with Gymnasium, under `phistore/`."""

from typing import Any, Literal

import gymnasium
import numpy as np

from phistore.envs.tabular import MDP, TabularEnv
from phistore.errors import require_choice, require_range
from phistore.spec import Array

_TREE_REWARDS: dict[str, list[tuple[float, float]]] = {
    "zigzag": [(0, 1), (1, 0), (1, 0)],
    "released": [(0.0002, 1), (0, 1), (1, 0.873)],
}


def tree(kind: Literal["zigzag", "released"] = "zigzag", copies: int = 10, layout: int = 0) -> TabularEnv:
    """Two decisions in a binary tree whose every node has `copies` states. Copies of a node share their dynamics.

    An action has 0.8 on the child that it names, and the rest falls at random. In the tree that was released with the
    paper, both actions aim at the left child, and always going right is nearly optimal. In the zigzag it scores 0.5.
    """
    require_choice("The tree", kind, tuple(_TREE_REWARDS))
    require_range("copies", copies, 2, 500)
    rng, states = np.random.default_rng([layout, 0x7EE]), 7 * copies
    transition, reward = np.eye(states)[:, None].repeat(2, axis=1), np.zeros((states, 2))
    for node, means in enumerate(_TREE_REWARDS[kind]):
        own = slice(node * copies, (node + 1) * copies)
        aimed = np.eye(2).repeat(copies, axis=1) / copies if kind == "zigzag" else np.eye(2, 2 * copies)
        transition[own], reward[own] = 0, means
        children = slice((2 * node + 1) * copies, (2 * node + 3) * copies)
        transition[own, :, children] = 0.8 * aimed + 0.2 * rng.dirichlet(np.ones(2 * copies), 2)
    return TabularEnv(MDP(transition, reward, (np.arange(states) < copies) / copies, 1.0), rewards="normal")


def blocks(kind: Literal["dense", "sparse", "mixed"] = "dense", layout: int = 0) -> TabularEnv:
    """20 latent states and 8 actions. Half of the pairs end the episode with chance 0.2.

    An observation is its state's one-hot vector with a little fixed noise. `sparse` has a tenth of the rewards.
    `mixed` adds 4 coordinates that are only noise, each as large as the whole signal, and then rotates all 24.
    """
    require_choice("The block MDP", kind, ("dense", "sparse", "mixed"))
    rng, states, actions = np.random.default_rng([layout, 0xB10]), 20, 8
    ending = 0.2 * (rng.random((states, actions, 1)) < 0.5)
    transition, reward = np.zeros((states + 1, actions, states + 1)), np.zeros((states + 1, actions))
    transition[:-1] = np.dstack([(1 - ending) * rng.dirichlet(np.full(states, 0.3), (states, actions)), ending])
    transition[-1, :, -1] = 1
    reward[:-1] = rng.random((states, actions)) * (0.1 if kind == "sparse" else 1)
    shown = 200 if kind == "mixed" else 10
    observations = np.eye(states + 1, states)[:, None] + rng.normal(0, 0.1, (states + 1, shown, states))
    if kind == "mixed":
        rotation = np.linalg.qr(rng.normal(size=(states + 4, states + 4)))[0]
        observations = np.dstack([observations, rng.normal(size=(states + 1, shown, 4))]) @ rotation
    return TabularEnv(MDP(transition, reward, np.r_[np.full(states, 1 / states), 0], 0.95), observations, "bernoulli")


def aliasing(gamma: float = 0.9) -> TabularEnv:
    """Six states in which k mod 3 is a perfect bisimulation on the target's data, and yet cannot be cloned."""
    reward = np.zeros((6, 2))
    reward[4, 0] = 1
    return TabularEnv(MDP(np.eye(6)[[[1, 3], [2, 2], [2, 2], [4, 3], [5, 5], [0, 0]]], reward, np.eye(6)[0], gamma))


class Lock(gymnasium.Env[Array, Any]):
    """The rich-observation combination lock: at each step two good states, each with one right action in ten.

    A wrong action leads to a bad state for good, and pays 0.1 half the time. Reaching the end in a good state pays 1.
    The observation is the state and the step, one-hot, with fresh noise, times a Hadamard matrix.
    """

    def __init__(self, horizon: int = 10, layout: int = 0) -> None:
        from scipy.linalg import hadamard

        require_range("--horizon", horizon, 1, 100)
        self._right = np.random.default_rng([layout, 0x10C]).integers(10, size=(horizon, 2))
        self._mix = hadamard(1 << (horizon + 3).bit_length())[: horizon + 4]
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._mix.shape[1:])
        self.action_space = gymnasium.spaces.Discrete(10)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._step, self._state = 0, int(self.np_random.random() < 0.5)
        return self._observe(), {"state": self._state}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        coin, was_good = self.np_random.random() < 0.5, self._state < 2
        is_good = was_good and action == self._right[self._step, self._state]
        self._step, self._state = self._step + 1, int(coin) if is_good else 2
        over = self._step == len(self._right)
        reward = float(over) if is_good else 0.1 * (was_good and coin)
        return self._observe(), reward, over, False, {"state": 3 * self._step + self._state}

    def _observe(self) -> Array:
        code = self.np_random.normal(0, 0.1, len(self._mix))
        code[self._state] += 1
        code[3 + self._step] += 1
        return np.asarray(code @ self._mix, np.float32)


for _maker in ("tree", "blocks", "aliasing", "Lock"):
    gymnasium.register(f"phistore/{_maker.title()}-v0", f"{__name__}:{_maker}")
