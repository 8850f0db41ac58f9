"""A finite MDP with exact policy evaluation, and the Gymnasium environment that plays it."""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np

from phistore.errors import PhistoreError, require_range
from phistore.spec import Array


def require_distribution(name: str, values: Array) -> None:
    if not (np.all(values > -1e-9) and np.allclose(values.sum(-1), 1, atol=1e-5)):
        raise PhistoreError(f"{name} must hold probabilities that sum to 1 along the last axis.")


@dataclass(frozen=True, eq=False)
class MDP:
    """An episode ends on entering a state that no action leaves and that pays nothing."""

    transition: Array
    """[S, A, S]"""
    reward: Array
    """[S, A], the means."""
    start: Array
    gamma: float

    def __post_init__(self) -> None:
        if self.transition.shape != (*self.reward.shape, len(self.start)) or len(self.reward) != len(self.start):
            raise PhistoreError("An MDP needs transition [S, A, S], reward [S, A] and start [S].")
        require_distribution("transition", self.transition)
        require_distribution("start", self.start)
        require_range("gamma", self.gamma, 0, 1)

    @property
    def actions(self) -> int:
        return int(self.reward.shape[1])

    @property
    def ends(self) -> Array:
        stays = self.transition.diagonal(axis1=0, axis2=2).T == 1
        ends: Array = np.asarray((stays & (self.reward == 0)).all(1))
        return ends

    def value(self, policy: Array) -> float:
        """The expected discounted return of a policy [S, A]. With gamma = 1, every episode must end."""
        return float(self.start @ self._values(policy))

    def occupancy(self, policy: Array) -> Array:
        """The discounted distribution of states, ended ones included."""
        if self.gamma == 1:
            raise PhistoreError("A discounted occupancy needs a gamma below 1.")
        visits = np.linalg.solve(np.eye(len(self.start)) - self.gamma * self._chain(policy).T, self.start)
        return np.where(visits > 1e-13, (1 - self.gamma) * visits, 0.0)

    def optimal(self) -> Array:
        """A deterministic optimal policy, by policy iteration."""
        best, rows = self.reward.argmax(1), np.arange(len(self.start))
        while True:
            policy = np.eye(self.actions)[best]
            q = self.reward + self.gamma * self.transition @ self._values(policy)
            better = q.max(1) > q[rows, best] + 1e-10
            if not better.any():
                return np.asarray(policy)
            best = np.where(better, q.argmax(1), best)

    def _chain(self, policy: Array) -> Array:
        require_distribution("A policy", policy)
        return np.asarray(np.einsum("sa,sat->st", policy, self.transition))

    def _values(self, policy: Array) -> Array:
        chain = self._chain(policy) * ~self.ends
        return np.linalg.solve(np.eye(len(chain)) - self.gamma * chain, (policy * self.reward).sum(1))


class TabularEnv(gymnasium.Env[Array, Any]):
    """Each state has some observations, and shows one of them at random. `info` has the state and which it showed."""

    def __init__(
        self, mdp: MDP, observations: Array | None = None, rewards: Literal["exact", "normal", "bernoulli"] = "exact"
    ) -> None:
        """observations: [S, O, size]; by default one-hot."""
        self.mdp, self._rewards, self._ends = mdp, rewards, mdp.ends
        self.observations = np.asarray(np.eye(len(mdp.start))[:, None] if observations is None else observations, "f")
        limit = float(np.abs(self.observations).max())
        self.observation_space = gymnasium.spaces.Box(-limit, limit, self.observations.shape[2:])
        self.action_space = gymnasium.spaces.Discrete(mdp.actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """`options={"start": distribution}` starts elsewhere."""
        super().reset(seed=seed)
        return self._enter((options or {}).get("start", self.mdp.start))

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = float(self.mdp.reward[self._state, action])
        if self._rewards == "normal":
            reward += self.np_random.normal()
        elif self._rewards == "bernoulli":
            reward = float(self.np_random.random() < reward)
        observation, info = self._enter(self.mdp.transition[self._state, action])
        return observation, reward, bool(self._ends[self._state]), False, info

    def value(self, policy: Array) -> float:
        """The exact return of a policy [S x O, A] on `observations`."""
        return self.mdp.value(policy.reshape(*self.observations.shape[:2], -1).mean(1, np.float64))

    def _enter(self, chances: Array) -> tuple[Array, dict[str, Any]]:
        total = chances.cumsum()
        self._state = int(total.searchsorted(self.np_random.random() * total[-1], "right"))
        shown = int(self.np_random.integers(self.observations.shape[1]))
        return self.observations[self._state, shown].copy(), {"state": self._state, "shown": shown}
