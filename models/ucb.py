"""Rep-UCB for episodes of a fixed length: roll in, act twice at random, refit the features, and plan with a bonus.

Each step of the episode has its own data, features and covariances, so planning is one backward pass.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from phistore.models.geometry import widths
from phistore.models.in_memory import Features, Learner, Step, Transitions
from phistore.models.steps import Steps
from phistore.spec import Array

Act: TypeAlias = Callable[[int, Array], Array]
"""The step's number and observations -> actions."""
_GROWTH = 1.25
"""A step's features are fitted again once its data has grown by this factor."""


@dataclass(frozen=True)
class Exploration:
    horizon: int
    alpha: float
    """The bonus is alpha (u - known), between 0 and alpha. 0 is the control."""
    known: float
    """A roll-in also stops where the action that it chose has a width above this. The paper's stops only by chance."""
    stop: float
    """The chance that a roll-in stops before each step."""
    ridge: float
    updates: int


@dataclass
class Level:
    """What is known of one step of the episode."""

    first: list[Step] = field(default_factory=list)
    """D: the first random action after a roll-in. Only these make the covariances."""
    second: list[Step] = field(default_factory=list)
    """D': the action after that one."""
    fitted: int = 0
    features: Features | None = None
    steps: Steps | None = None
    data: Transitions | None = None

    def update(self, learner: Learner, config: Exploration, seed: int) -> None:
        if len(self.first) < 2 or (self.data and len(self.data) == len(self.first)):
            return
        if len(self.first) >= _GROWTH * self.fitted:
            self.fitted = len(self.first)
            self.features = learner.fit(Transitions.of(self.first + self.second), config.updates, seed)
        assert self.features
        self.data = Transitions.of(self.first)
        self.steps = self.features.steps(self.data, config.ridge)


@dataclass(frozen=True)
class _Plan:
    levels: list[Level]
    config: Exploration
    alpha: float
    actions: int
    fits: dict[int, tuple[Array, float]] = field(default_factory=dict)

    def solve(self) -> "_Plan":
        for number, level in reversed([*enumerate(self.levels)]):
            if level.steps and level.data:
                ahead = self.q(number + 1, level.data.pairs[:, 1])[0].max(1) * ~level.data.terminated
                targets = (level.data.reward + ahead).repeat(2)
                self.fits[number] = level.steps.regress((block, targets) for block in level.steps.blocks())[:2]
        return self

    def q(self, number: int, observations: Array) -> tuple[Array, Array]:
        """Q and u, [n, A]. A step with no data has the whole bonus."""
        q, width = np.zeros((len(observations), self.actions)), np.full((len(observations), self.actions), 1e9)
        if number in self.fits:
            level, (weights, mean) = self.levels[number], self.fits[number]
            assert level.features and level.steps
            phi = level.features.phi(observations)
            q, width = phi @ weights + mean, widths(phi, level.steps.geometry.whiteners)
        return q + self.alpha * (width - self.config.known).clip(0, 1), width


@dataclass(frozen=True)
class Round:
    episodes: int
    """All that were played so far."""
    levels: list[Level]
    exploit: Callable[[], Act]
    """Plans on the data so far without the bonus. It holds until the next round."""


def explore(envs: list[Any], learner: Learner, config: Exploration, seed: int) -> Iterator[Round]:
    """Without end. Each round plays one episode in each environment."""
    rng, actions = np.random.default_rng([seed, 0x0CB]), int(envs[0].action_space.n)
    levels, episodes = [Level() for _ in range(config.horizon)], 0
    for env in envs:
        env.reset(seed=int(rng.integers(2**31)))

    def exploit() -> Act:
        plan = _Plan(levels, config, 0.0, actions).solve()
        return lambda number, observations: plan.q(number, observations)[0].argmax(1)

    while True:
        _collect(envs, _Plan(levels, config, config.alpha, actions).solve(), rng)
        for level in levels:
            level.update(learner, config, seed)
        episodes += len(envs)
        yield Round(episodes, levels, exploit)


def _collect(envs: list[Any], plan: _Plan, rng: np.random.Generator) -> None:
    live = {env: env.reset()[0] for env in envs}
    for number, level in enumerate(plan.levels):
        if not live:
            return
        playing, live = live, {}
        q, width = plan.q(number, np.array([*playing.values()]))
        for (env, state), action, own in zip(playing.items(), q.argmax(1), width, strict=True):
            if own[action] > plan.config.known or rng.random() < plan.config.stop:
                step, over = _step(env, state, int(rng.integers(plan.actions)))
                level.first.append(step)
                if not over and number + 1 < len(plan.levels):
                    plan.levels[number + 1].second.append(_step(env, step[3], int(rng.integers(plan.actions)))[0])
            else:
                step, over = _step(env, state, int(action))
                live |= {} if over else {env: step[3]}


def _step(env: Any, state: Array, action: int) -> tuple[Step, bool]:
    after, reward, terminated, truncated, _ = env.step(action)
    return (state, action, float(reward), after, terminated), terminated or truncated
