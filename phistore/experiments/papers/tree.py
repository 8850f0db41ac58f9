"""Imitation on the low-rank tree, with the four sweeps of Nachum and Yang's Figure 2."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from phistore.envs.small import tree
from phistore.envs.tabular import TabularEnv
from phistore.experiments.papers.points import Points
from phistore.models.bc import clone
from phistore.models.in_memory import Learner, Transitions, linear_recipe
from phistore.models.mlp_bc import clone_mlp
from phistore.progress import bar
from phistore.spec import Array, Json

_DEFAULT = {"demonstrations": 5, "offline episodes": 500, "copies of each node": 10, "Fourier features": 1024}
_SWEEPS = {
    "demonstrations": (2, 5, 15, 50),
    "offline episodes": (20, 100, 500),
    "copies of each node": (3, 10, 30, 100),
    "Fourier features": (4, 16, 128, 1024),
}
_RECIPE, _UPDATES = linear_recipe(embedding=16, features=1024), 200
_RIDGE = 1e-5
"""Ten demonstrated steps are too few to hold any out."""


def study(kind: Any, seeds: int, sweeps: bool) -> Json:
    learner = functools.cache(_learner)
    panels = _SWEEPS if sweeps else {"demonstrations": (_DEFAULT["demonstrations"],)}
    points = Points()
    with bar("tree", seeds * sum(map(len, panels.values())), "points") as progress:
        for seed in range(seeds):
            features = functools.cache(functools.partial(_features, learner, kind, seed))
            scores = functools.cache(functools.partial(_scores, features, seed))
            for panel, values in panels.items():
                for value in values:
                    points.add(panel, value, scores(*{**_DEFAULT, panel: value}.values()))
                    progress.update()
    return {
        "measure": "expected reward a decision",
        "rows": points.rows("demonstrations", _DEFAULT["demonstrations"]),
        "points": points.all(),
    }


def _learner(states: int, energy: bool) -> Learner:
    return Learner(states, 2, replace(_RECIPE, reward_features=0) if energy else _RECIPE)


def _play(env: TabularEnv, policy: Array, episodes: int, seed: int) -> Transitions:
    rng, steps = np.random.default_rng([seed, episodes]), []
    env.reset(seed=seed)
    for _ in range(episodes):
        (state, info), over = env.reset(), False
        while not over:
            action = int(rng.random() < policy[info["state"], 1])
            after, reward, over, _, info = env.step(action)
            steps.append((state, action, reward, after, over))
            state = after
    return Transitions.of(steps)


def _features(
    learner: Callable[[int, bool], Learner], kind: Any, seed: int, episodes: int, copies: int
) -> tuple[TabularEnv, dict[str, Array]]:
    """Each method's features of every state."""
    env = tree(kind, copies, layout=0 if kind == "released" else seed)
    states = env.observations[:, 0]
    data = _play(env, np.full((len(states), 2), 0.5), episodes, 2 * seed)
    found = {"vanilla": states, "svd": _svd(data)}
    for method, updates in (("fourier", _UPDATES), ("energy", _UPDATES), ("untrained", 0)):
        model = learner(len(states), method == "energy").fit(data, updates, seed)
        found[method] = model.embedding(states).astype(np.float32) if method == "energy" else model.phi(states)
    return env, found


def _svd(data: Transitions) -> Array:
    """Each state's empirical next-state distributions, on their top 16 directions. Unseen states get 0."""
    (now, after), states = data.pairs.argmax(2).T, data.pairs.shape[2]
    counts = np.zeros((states, 2, states))
    np.add.at(counts, (now, data.action, after), 1)
    rows, seen = (counts / counts.sum(2, keepdims=True).clip(1)).reshape(states, -1), np.unique(now)
    directions = np.linalg.svd((rows * np.sqrt(counts.sum((1, 2)))[:, None])[seen], full_matrices=False)[2][:16]
    return np.asarray(rows @ directions.T, np.float32)


def _scores(
    features: Callable[[int, int], tuple[TabularEnv, dict[str, Array]]],
    seed: int,
    demonstrations: int,
    episodes: int,
    copies: int,
    columns: int,
) -> dict[str, float]:
    """Of the policies as they sample, and not of their best actions."""
    env, found = features(episodes, copies)
    target = env.mdp.optimal()
    demos = _play(env, target, demonstrations, 2 * seed + 1)
    shown, scores = demos.pairs[:, 0].argmax(1), {"target": env.value(target) / 2}
    for method, values in found.items():
        if method == "energy":
            policy = clone_mlp(values[shown], demos.action, 2, seed, rounds=5)[0]
        else:
            values = values[:, :columns] if method in ("fourier", "untrained") else values
            policy = clone(values[shown], demos.action, 2, _RIDGE)[0]
        scores[method] = env.value(softmax(policy.scores(values).astype(float), axis=1)) / 2
    return scores
