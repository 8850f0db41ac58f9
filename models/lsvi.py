"""Pessimistic least-squares value iteration. Each sweep is one pass over the steps, and keeps nothing for each.

    y_i     = r_i + gamma ((1 - trace) V(s'_i) + trace y_{i+1})
    w_a     = Sigma_a^-1 sum_{a_i = a} x_i (y_i - mean y)
    Q(s, a) = mean y + w_a . x - sigma (kappa (u(s, a) - mean u) + prior departure(s, a)),   V = clip(max_a Q)

sigma is the residuals' deviation. Uncentred, the ridge would pull rare actions towards 0, which is optimism where
values are negative; and the penalty would swamp sparse rewards. Centred, V is an estimate and not a lower bound.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from phistore.models.policy import Policy
from phistore.models.steps import Steps
from phistore.progress import bar
from phistore.spec import Array, Json

TOLERANCE = 1e-3
"""Planning stops when no value moves by more than this share of the largest reward."""


@dataclass(frozen=True)
class Planning:
    gamma: float
    kappa: float
    trace: float = 0.0
    """The lambda of multi-step targets. At 0 they look one step ahead."""
    prior: float = 0.0
    """What it costs to depart from the clone, in deviations for each nat."""
    prior_top: float = 1.0
    """The share of the episodes that are cloned, best first."""

    def cost(self, steps: Steps, width: Array, departure: Array) -> Array:
        """What each action's value loses, in deviations."""
        return np.asarray(self.kappa * (width - steps.totals.mean_width) + self.prior * departure)

    def value_range(self, steps: Steps) -> tuple[float, float]:
        return steps.totals.lowest / (1 - self.gamma), steps.totals.highest / (1 - self.gamma)


@dataclass(frozen=True)
class Plan:
    """Q = phi . weights + level - deviation cost."""

    weights: Array
    level: float
    deviation: float
    report: Json

    def policy(self, steps: Steps, config: Planning) -> Policy:
        penalty = config.kappa * self.deviation
        temperature = np.float32(config.prior * (self.deviation or 1))  # where no reward varies, the clone decides
        return Policy(
            weights=np.ascontiguousarray(self.weights),
            bias=np.full(self.weights.shape[1], self.level + penalty * steps.totals.mean_width, np.float32),
            whiteners=np.float32(penalty) * steps.geometry.whiteners if penalty else None,
            prior=temperature * steps.clone if config.prior else None,
            temperature=np.asarray(temperature) if config.prior else None,
        )


def iterate(steps: Steps, config: Planning) -> Plan:
    totals, gamma = steps.totals, config.gamma
    limit = math.ceil(5 * (1 - gamma * config.trace) / (1 - gamma))
    tolerance = TOLERANCE * max(totals.highest, -totals.lowest)
    plan, sweeps, moved = None, 0, math.inf
    before = np.zeros(())
    with bar("lcb: sweeps", limit, "sweeps") as progress:
        while sweeps < limit and moved > tolerance:
            sample: list[Array] = []
            weights, level, variance = steps.regress(_targets(steps, config, plan, sample), plan.level if plan else 0)
            values, sweeps = np.concatenate(sample), sweeps + 1
            moved, before = float(np.abs(values - before).max()) if plan else math.inf, values
            report = {"sweeps": sweeps, "last_change": moved}
            plan = Plan(weights, level, math.sqrt(variance), report)
            progress.update()
    assert plan
    return plan


def _targets(steps: Steps, config: Planning, plan: Plan | None, sample: list[Array]) -> Iterator[tuple[Array, Array]]:
    """Each block with its y, under the values of `plan`. Some of those values are added to `sample`."""
    after = 0.0  # what the row before this block has ahead of it
    for block in steps.blocks():
        value = np.zeros(len(block))
        if plan:
            q = block["phi"] @ plan.weights - plan.deviation * config.cost(steps, block["width"], block["departure"])
            value = (q.max(1).astype(float) + plan.level).clip(*config.value_range(steps))
        sample.append(value[:: steps.stride].copy())
        # What a row hands back to the one before is (1 - trace) V + trace y, or V if it is not a transition.
        trace, discount = config.trace * block["used"], config.gamma * ~block["terminated"]
        back = _backwards((1 - trace) * value + trace * block["reward"], trace * discount, after)
        yield block, block["reward"] + discount * np.r_[back[1:], after]
        after = back[0]


def _backwards(own: Array, carried: Array, after: float) -> Array:
    """Solves z_i = own_i + carried_i z_{i+1} with z_n = after, doubling the reach at each pass."""
    z, carried, reach = np.r_[own, after], np.r_[carried, 0.0], 1
    while carried.any():
        z[:-reach] += carried[:-reach] * z[reach:]
        carried[:-reach] *= carried[reach:].copy()
        reach *= 2
    return np.asarray(z[:-1])
