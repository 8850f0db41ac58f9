"""Planning in the learned model under r - b, which is Rep-LCB as Uehara, Zhang and Sun state it.

    P(j | s, a) = softmax_j(-|f(s) - g(s'_j, a)|^2 / 2),   over a bank of logged next states
    Q(s, a)     = r(s, a) - sigma cost(s, a) + gamma (1 - end(s, a)) sum_j P(j | s, a) V(s'_j)

r and the chance that the episode ends are ridge regressions on phi. This is a proper MDP, so it cannot diverge.
sigma is the deviation of r + gamma V(s') in the model, and the cost is the same as in `lsvi`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from phistore.featurestore.fourier import Projection
from phistore.models.geometry import widths
from phistore.models.lsvi import TOLERANCE, Plan, Planning
from phistore.models.policy import Policy, affine, departure, next_state_chances
from phistore.models.steps import Steps
from phistore.progress import bar
from phistore.spec import Array


@dataclass(frozen=True)
class Bank:
    """J next states. The energy of the j-th is keys[a, j] . embedding(s) + offsets[a, j], up to a term in s alone."""

    embedding: Array
    keys: Array
    offsets: Array

    @classmethod
    def of(cls, embedding: Array, g: Array, projection: Projection) -> "Bank":
        """g: [J, A, k]. The energies hold between raw f and g, so the standardising is undone here."""
        g = np.ascontiguousarray((g - projection.mean).swapaxes(0, 1))
        return cls(embedding, g * projection.std, -0.5 * np.einsum("ajk,ajk->aj", g, g))


def plan_in_model(steps: Steps, bank: Bank, projection: Projection, config: Planning) -> tuple[Plan, Policy]:
    geometry, totals, gamma = steps.geometry, steps.totals, config.gamma
    weights, level, noise = steps.regress((block, block["reward"]) for block in steps.blocks())
    slopes, mean_end, _ = steps.regress((block, block["terminated"] * 1.0) for block in steps.blocks())
    ending = np.vstack([slopes, np.full(slopes.shape[1], mean_end)]).astype(np.float32)
    phi = projection.expand(bank.embedding, len(weights))
    reward, goes_on = phi @ weights + level, 1 - affine(phi, ending).clip(0, 1)
    cost = config.cost(steps, widths(phi, geometry.whiteners), departure(phi, steps.clone))
    chances = next_state_chances(bank.embedding, bank.keys, bank.offsets)
    value, sweeps, moved, limit = np.zeros(len(phi)), 0, math.inf, math.ceil(10 / (1 - gamma))
    with bar("lcb: sweeps", limit, "sweeps") as progress:
        while sweeps < limit and moved > TOLERANCE * max(totals.highest, -totals.lowest):
            middle = value.mean()  # taken out, so that float32 keeps the variance
            first, second = (chances @ np.float32(np.c_[value - middle, (value - middle) ** 2])).T
            spread = goes_on * (second - first**2) + goes_on * (1 - goes_on) * (first + middle) ** 2
            deviation = math.sqrt(noise + gamma**2 * max(0.0, spread.mean()))
            q = reward - deviation * cost + gamma * goes_on * (first + middle)
            new = q.max(1).clip(*config.value_range(steps))
            moved, value, sweeps = float(np.abs(new - value).max()), new, sweeps + 1
            progress.update()
    plan = Plan(weights, level, deviation, {"sweeps": sweeps, "last_change": moved})
    values = (gamma * value).astype(np.float32)
    return plan, replace(plan.policy(steps, config), keys=bank.keys, offsets=bank.offsets, values=values, ending=ending)
