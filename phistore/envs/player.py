"""From a policy's scores to the actions of one episode."""

import numpy as np

from phistore.spec import Array

STUCK = 1e-3
"""A streak of one best action is a sign of being stuck once the policy itself gives it less than this chance."""


class Player:
    """Takes the best action, and with probability `epsilon` a random one. Make one for each episode.

    A clone that only ever takes its likeliest action can push against a wall until the episode ends. With `unstick`
    the scores are logits, and a player that is stuck draws from them until another action becomes the best.
    """

    def __init__(self, seed: int | np.random.SeedSequence, epsilon: float = 0.0, unstick: bool = True) -> None:
        self._rng, self._epsilon, self._unstick = np.random.default_rng(seed), epsilon, unstick
        self._best, self._streak_chance = -1, 1.0

    def choose(self, scores: Array) -> int:
        """scores [A], of the current state."""
        best = int(scores.argmax())
        if self._unstick:
            before = self._streak_chance if best == self._best else 1.0
            self._best, self._streak_chance = best, before / float(np.exp(scores - scores[best]).sum())
        if self._rng.random() < self._epsilon:
            return int(self._rng.integers(len(scores)))
        if self._streak_chance < STUCK:
            return int((scores + self._rng.gumbel(size=len(scores))).argmax())
        return best
