"""Rep-UCB on the combination lock, beside the same agent without its bonus."""

from dataclasses import replace

import numpy as np

from phistore.envs.small import Lock
from phistore.experiments.papers.points import Points
from phistore.models.in_memory import Learner, linear_recipe
from phistore.models.ucb import Act, Exploration, explore
from phistore.progress import bar
from phistore.spec import Json

_ROUND, _TRIALS = 200, 100
_SOLVED = 0.95
_EPISODES_A_STEP = 1600
"""A run gives up after this many episodes for each step of the horizon."""


def study(horizon: int, seeds: int) -> Json:
    size = len(Lock(horizon).reset()[0])
    # Short training from a small start finds the few directions that are not noise, and does not memorise the others.
    recipe = replace(linear_recipe(embedding=4, features=64), learning_rate=0.05, runs=128)
    learner = Learner(size, 10, recipe, scale=0.1)
    config = Exploration(horizon, alpha=2.0, known=0.8, stop=0.2 / horizon, ridge=0.1, updates=30)
    points, runs, budget = Points(), [], _EPISODES_A_STEP * horizon
    with bar("lock", 2 * seeds, "runs") as progress:
        for method, settings in (("rep-ucb", config), ("no-bonus", replace(config, alpha=0.0))):
            for seed in range(seeds):
                runs.append({"method": method, **_run(horizon, learner, settings, seed, budget)})
                points.add(f"horizon {horizon}", None, {method: runs[-1]["success"]})
                progress.update()
            budget = max(run["episodes"] for run in runs)  # the control gets as many as the slowest run took
    rows = points.rows(f"horizon {horizon}", None)
    for row in rows:
        own = [run for run in runs if run["method"] == row["method"]]
        row["solved"] = sum(run["solved"] for run in own)
        row["episodes"] = round(np.mean([run["episodes"] for run in own]))
    return {"measure": "share of episodes that reach the goal", "rows": rows, "runs": runs, "points": points.all()}


def _run(horizon: int, learner: Learner, config: Exploration, seed: int, budget: int) -> Json:
    """Trials decide only when to stop, and are never learned from. The reported success is of fresh ones."""
    solved = False
    for last in explore([Lock(horizon, seed) for _ in range(_ROUND)], learner, config, seed):
        solved = (
            any(step[2] == 1 for step in last.levels[-1].first)
            and _success(last.exploit(), horizon, seed, last.episodes) >= _SOLVED
        )
        if solved or last.episodes >= budget:
            break
    success = _success(last.exploit(), horizon, seed, last.episodes + _ROUND)
    return {"seed": seed, "solved": bool(solved), "episodes": last.episodes, "success": success}


def _success(act: Act, horizon: int, layout: int, first_seed: int) -> float:
    envs = [Lock(horizon, layout) for _ in range(_TRIALS)]
    states = [env.reset(seed=first_seed + number)[0] for number, env in enumerate(envs)]
    for number in range(horizon):
        steps = [env.step(action) for env, action in zip(envs, act(number, np.array(states)), strict=True)]
        states = [step[0] for step in steps]
    return float(np.mean([step[1] == 1 for step in steps]))
