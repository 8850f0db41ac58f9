"""The trainer's objective on transitions in memory, for small problems with many seeds and for online refits."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from phistore.featurestore.fourier import Projection
from phistore.models.backend import quiet
from phistore.models.geometry import Geometry
from phistore.models.model_planner import Bank
from phistore.models.networks import redraw
from phistore.models.objective import Objective
from phistore.models.policy import affine
from phistore.models.recipes import Recipe
from phistore.models.runs import blank_batch
from phistore.models.steps import Steps
from phistore.spec import Array, Spec

Step: TypeAlias = tuple[Array, int, float, Array, bool]
"""s, a, r, s' and whether it terminated."""


def linear_recipe(embedding: int, features: int) -> Recipe:
    """The paper's losses, with f and g linear in the observation. On one-hot observations they are tables."""
    return Recipe(
        convolutions=(),
        hidden=(),
        vector_hidden=(),
        shared_trunk=True,
        centre_inputs=False,
        contrastive_weight=100.0,
        reward_weight=1.0,
        reward_features=128,
        behaviour_weight=0.0,
        runs=256,
        run_length=1,
        learning_rate=0.01,
        embedding=embedding,
        features=features,
    )


@dataclass(frozen=True)
class Transitions:
    pairs: Array
    """[n, 2, observation]: s and s'."""
    action: Array
    reward: Array
    terminated: Array

    @classmethod
    def of(cls, steps: list[Step]) -> "Transitions":
        now, action, reward, after, terminated = map(np.array, zip(*steps, strict=True))
        return cls(np.stack([now, after], axis=1), action.astype(np.int32), reward.astype(np.float32), terminated)

    def __len__(self) -> int:
        return len(self.action)


@dataclass(frozen=True)
class Features:
    """A fitted f and g. Both are linear, so they are kept as matrices, with the bias last."""

    f: Array
    g: Array
    projection: Projection

    def embedding(self, observations: Array) -> Array:
        return self.projection.standardise(affine(observations, self.f))

    def phi(self, observations: Array) -> Array:
        return self.projection.expand(self.embedding(observations))

    def bank(self, observations: Array) -> Bank:
        g = affine(observations, self.g).reshape(len(observations), -1, self.f.shape[1])
        return Bank.of(self.embedding(observations), g, self.projection)

    def steps(self, data: Transitions, ridge: float = 1.0) -> Steps:
        """The transitions as a planner reads them."""
        embedding = self.embedding(data.pairs.reshape(2 * len(data), -1))
        phi = self.projection.expand(embedding)
        geometry = Geometry.of_steps(phi[::2], data.action, self.g.shape[1] // self.f.shape[1], ridge)
        return Steps.of_pairs(phi, embedding, data.action, data.reward, data.terminated, geometry)


class Learner:
    """One compiled model of a `linear_recipe`, which every fit starts afresh."""

    def __init__(self, observation: int, actions: int, recipe: Recipe, scale: float | None = None) -> None:
        """With `scale`, observations are centred and brought to that deviation. A smaller one is a smaller start."""
        self._spec, self._recipe, self._scale = Spec((observation,), "float32", 1, actions), recipe, scale
        with quiet():
            self._model = Objective(self._spec, recipe, 0)
        self._model.prepare(0, xla=True)
        self._statistics = [variable.numpy() for variable in self._model.non_trainable_variables]

    def fit(self, data: Transitions, updates: int, seed: int) -> Features:
        model, batch = self._model, blank_batch(self._spec, self._recipe.runs, 1)
        redraw(model, seed)
        for variable, value in zip(model.non_trainable_variables, self._statistics, strict=True):
            variable.assign(value)
        mean = data.pairs.mean(0) * bool(self._scale)
        gain = self._scale / float((data.pairs - mean).std() or 1) if self._scale else 1.0
        pairs = (data.pairs - mean) * gain
        with quiet():
            for rows in np.random.default_rng([seed, 0x1EA]).integers(len(data), size=(updates, self._recipe.runs)):
                steps = {"action": data.action[rows, None], "reward": data.reward[rows, None]}
                model.train_on_batch({**batch, **steps, "frames": pairs[rows]})
        heads = model.f.head.get_weights(), model.g_head.get_weights()
        f, g = (np.vstack([gain * w, b - gain * centre @ w]) for (w, b), centre in zip(heads, mean, strict=True))
        return Features(f, g, Projection.fit([affine(data.pairs[:, 0], f)], self._recipe.features, seed))
