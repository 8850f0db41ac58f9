"""Rep-LCB on random block MDPs, whose data comes from a policy with bad habits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from phistore.envs.small import blocks
from phistore.envs.tabular import TabularEnv
from phistore.experiments.papers.points import Points
from phistore.models.bc import clone
from phistore.models.in_memory import Features, Learner, Transitions, linear_recipe
from phistore.models.low_rank import fit_low_rank, plan_low_rank
from phistore.models.lsvi import Planning, iterate
from phistore.models.model_planner import plan_in_model
from phistore.progress import bar
from phistore.spec import Array, Json

_TRANSITIONS = {"dense": 3000, "sparse": 3000, "mixed": 10_000}
_UPDATES, _BANK = 300, 1000
_RECIPE = linear_recipe(embedding=16, features=128)
_KAPPA = 2.0
_CONTROLS = ("rep-lcb-untrained", "rep-lcb-mle")


def study(kinds: Sequence[Any], seeds: int) -> Json:
    points = Points()
    with bar("pessimism", seeds * len(kinds), "MDPs") as progress:
        for kind in kinds:
            learner = Learner(blocks(kind).observations.shape[2], 8, _RECIPE)
            for seed in range(seeds):
                points.add(kind, None, _scores(blocks(kind, seed), learner, _TRANSITIONS[kind], seed))
                progress.update()
    means = {(point["panel"], point["method"]): point["mean"] for point in points.all()}
    found = [
        point | {"gap_closed": (point["mean"] - low) / (means[point["panel"], "optimal"] - low)}
        for point in points.all()
        for low in [means[point["panel"], "behavior"]]
    ]
    rows = [row for row in points.rows(kinds[0], None) if row["method"] not in _CONTROLS]
    return {"measure": "discounted return", "rows": rows, "points": found}


def _collect(env: TabularEnv, behaviour: Array, count: int, rng: np.random.Generator) -> tuple[Transitions, Array]:
    """Independent draws from the behaviour's occupancy, and the numbers [n, 2] of their observations."""
    start, steps, numbers = env.mdp.occupancy(behaviour) * ~env.mdp.ends, [], []
    env.reset(seed=int(rng.integers(2**31)))
    for _ in range(count):
        state, before = env.reset(options={"start": start})
        action = int(rng.choice(env.mdp.actions, p=behaviour[before["state"]]))
        after, reward, over, _, info = env.step(action)
        steps.append((state, action, reward, after, over))
        numbers.append([one["state"] * env.observations.shape[1] + one["shown"] for one in (before, info)])
    return Transitions.of(steps), np.array(numbers)


def _scores(env: TabularEnv, learner: Learner, count: int, seed: int) -> dict[str, float]:
    mdp, rng, actions = env.mdp, np.random.default_rng([seed, 0xDA7A]), np.eye(env.mdp.actions)
    optimal, observations = mdp.optimal(), env.observations.reshape(-1, env.observations.shape[2])
    behaviour = 0.5 * rng.choice(actions, len(optimal)) + 0.4 * optimal + 0.1 / mdp.actions
    data, numbers = _collect(env, behaviour, count, rng)

    def greedy(q: Array) -> float:
        return env.value(actions[q.argmax(1)])

    def lsvi(features: Features, kappa: float) -> float:
        steps, config = features.steps(data), Planning(mdp.gamma, kappa)
        return greedy(iterate(steps, config).policy(steps, config).scores(features.phi(observations)))

    learned = learner.fit(data, _UPDATES, seed)
    phi, bank = learned.phi(observations), learned.bank(data.pairs[~data.terminated, 1][:_BANK])
    cloned = clone(learned.phi(data.pairs[:, 0]), data.action, mdp.actions)[0]
    in_model = plan_in_model(learned.steps(data), bank, learned.projection, Planning(mdp.gamma, _KAPPA))[1]
    return {
        "optimal": mdp.value(optimal),
        "behavior": mdp.value(behaviour),
        "bc": env.value(softmax(cloned.scores(phi).astype(float), axis=1)),
        "no-penalty": lsvi(learned, 0.0),
        "rep-lcb": lsvi(learned, _KAPPA),
        "rep-lcb-model": greedy(in_model.scores(phi, learned.embedding(observations))),
        "rep-lcb-untrained": lsvi(learner.fit(data, 0, seed), _KAPPA),
        "rep-lcb-mle": greedy(_literal(data, numbers, (len(observations), mdp.actions), mdp.gamma, seed)),
    }


def _literal(data: Transitions, numbers: Array, shape: tuple[int, int], gamma: float, seed: int) -> Array:
    """Each observation is a state of its own here, since the fitted phi is a table."""
    counts, earned = np.zeros(shape), np.zeros(shape)
    np.add.at(counts, (numbers[:, 0], data.action), 1)
    np.add.at(earned, (numbers[:, 0], data.action), data.reward)
    after = np.where(data.terminated, shape[0], numbers[:, 1])
    model = fit_low_rank(numbers[:, 0], data.action, after, shape, rank=21, seed=seed)
    return plan_low_rank(model, counts, earned / counts.clip(1), gamma, alpha=1.0)
