"""Pessimistic least-squares value iteration. Each sweep is one pass over the steps, and keeps nothing for each.

    y_i     = r_i + gamma ((1 - trace) V(s'_i) + trace y_{i+1})
    w_a     = Sigma_a^-1 sum_{a_i = a} x_i (y_i - mean y)
    Q(s, a) = mean y + w_a . x - c (u(s, a) - mean u),   V = clip(max of Q over the supported actions)

c is kappa times the residuals' deviation. Uncentred, the ridge would pull rare actions towards 0, which is optimism
where values are negative; and the penalty would swamp sparse rewards. Centred, V is an estimate and not a lower bound.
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
    support: float = 0.0
    """An action needs this share of the chance of the likeliest logged one."""

    def value_range(self, steps: Steps) -> tuple[float, float]:
        return steps.totals.lowest / (1 - self.gamma), steps.totals.highest / (1 - self.gamma)


@dataclass(frozen=True)
class Plan:
    """Q = phi . weights + level - penalty (u - mean u)."""

    weights: Array
    level: float
    penalty: float
    report: Json

    def policy(self, steps: Steps, config: Planning) -> Policy:
        return Policy(
            weights=np.ascontiguousarray(self.weights),
            bias=np.full(self.weights.shape[1], self.level + self.penalty * steps.totals.mean_width, np.float32),
            whiteners=np.float32(self.penalty) * steps.geometry.whiteners if self.penalty else None,
            behaviour=steps.geometry.behaviour if config.support else None,
            support=np.array(config.support) if config.support else None,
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
            plan = Plan(weights, level, config.kappa * math.sqrt(variance), report)
            progress.update()
    assert plan
    return plan


def _targets(steps: Steps, config: Planning, plan: Plan | None, sample: list[Array]) -> Iterator[tuple[Array, Array]]:
    """Each block with its y, under the values of `plan`. Some of those values are added to `sample`."""
    after = 0.0  # what the row before this block has ahead of it
    for block in steps.blocks():
        value = np.zeros(len(block))
        if plan:
            q = block["phi"] @ plan.weights - np.float32(plan.penalty) * block["width"]
            best = np.where(block["allowed"], q, -np.inf).max(1) + (plan.level + plan.penalty * steps.totals.mean_width)
            value = best.astype(float).clip(*config.value_range(steps))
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
