"""Rep-LCB on stored features: pessimistic least-squares value iteration.

With x = sqrt(2/d) phi, once:   Sigma_a = ridge I + sum_{a_i = a} x_i x_i^T,   u(s, a) = sqrt(x^T Sigma_a^-1 x)
and at each sweep:              y_i = r_i + gamma V(s'_i),   w_a = Sigma_a^-1 sum_{a_i = a} x_i (y_i - mean y)
                                Q(s, a) = mean y + w_a . x - c (u(s, a) - mean u),   V = clip(max_a Q)

c is kappa times the residuals' deviation. Uncentred, the ridge would pull rare actions towards 0, which is optimism
where values are negative; and the penalty would swamp sparse rewards. Centred, V is an estimate and not a lower bound.
"""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import linalg

from phistore.errors import PhistoreError
from phistore.featurestore.table import Table
from phistore.models.policy import Policy
from phistore.progress import bar
from phistore.spec import Array, Json

_BLOCK = 4096
_TOLERANCE = 1e-4
"""Planning stops when no value moves by more than this share of the largest reward."""


@dataclass(frozen=True)
class Planning:
    features: int
    gamma: float
    kappa: float
    ridge: float


@dataclass(frozen=True)
class _Data:
    """The transitions, sorted by action, and then the states that are only some transition's s'."""

    rows: Array
    bounds: Array
    """Action a's transitions are [bounds[a], bounds[a + 1])."""
    reward: Array
    after: Array
    """Each transition's s', as an index into `rows`; -1 where it terminated."""

    @classmethod
    def of(cls, table: Table) -> "_Data":
        transitions = table.transitions().firsts
        if not len(transitions):
            raise PhistoreError(f"These rows of {table.artifact.ref} hold no transition to plan from.")
        rows = transitions.rows(np.arange(len(transitions)))
        action = table.gatherer("action")(rows)
        order = np.argsort(action, kind="stable")
        rows, terminated = rows[order], table.gatherer("terminated")(rows[order])
        states = np.r_[rows, np.setdiff1d(rows[~terminated] + 1, rows)]
        by_row = np.argsort(states)
        after = np.full(len(rows), -1)
        after[~terminated] = by_row[states[by_row].searchsorted(rows[~terminated] + 1)]
        bounds = action[order].searchsorted(np.arange(table.spec.actions + 1))
        return cls(states, bounds, table.gatherer("reward")(rows).astype(np.float64), after)

    def blocks(self, action: int) -> list[slice]:
        return _blocks(int(self.bounds[action]), int(self.bounds[action + 1]))


def _blocks(start: int, stop: int) -> list[slice]:
    return [slice(first, min(first + _BLOCK, stop)) for first in range(start, stop, _BLOCK)]


def plan(table: Table, config: Planning, scratch: Path) -> tuple[Policy, Json]:
    data, d = _Data.of(table), config.features
    # Every sweep reads all of x. In a file, it stays in memory where there is room and is paged where there is not.
    with tempfile.TemporaryFile(dir=scratch) as file:
        embedding = table.gatherer("embedding")
        with bar("lcb: features", len(data.rows), "states") as progress:
            for block in _blocks(0, len(data.rows)):
                file.write(
                    (table.projection.expand(embedding(data.rows[block]), d) * np.float32(math.sqrt(2 / d))).data
                )
                progress.update(block.stop - block.start)
        file.flush()
        x = np.asarray(np.memmap(file, np.float32, "r", shape=(len(data.rows), d)))
        whiteners, widths = _widths(x, data, config.ridge)
        return _iterate(x, data, whiteners, widths, config)


def _widths(x: Array, data: _Data, ridge: float) -> tuple[Array, Array]:
    """L_a^-1 [A, d, d], where Sigma_a = L_a L_a^T, and u [A, states]."""
    actions, d = len(data.bounds) - 1, x.shape[1]
    whiteners, widths = np.empty((actions, d, d)), np.empty((actions, len(x)), np.float32)
    with bar("lcb: widths", actions * len(x), "pairs") as progress:
        for action in range(actions):
            sigma = ridge * np.eye(d)
            for block in data.blocks(action):
                precise = x[block].astype(np.float64)
                sigma += precise.T @ precise
            whiteners[action] = linalg.solve_triangular(linalg.cholesky(sigma, lower=True), np.eye(d), lower=True)
            whitener = np.asfortranarray(whiteners[action], np.float32)
            for block in _blocks(0, len(x)):
                white = linalg.blas.strmm(1.0, whitener, x[block].T, lower=1)
                widths[action, block] = np.sqrt(np.einsum("di,di->i", white, white))
                progress.update(block.stop - block.start)
    return whiteners, widths


def _iterate(x: Array, data: _Data, whiteners: Array, widths: Array, config: Planning) -> tuple[Policy, Json]:
    actions, count, gamma = len(whiteners), len(data.reward), config.gamma
    parts = [slice(*data.bounds[action : action + 2]) for action in range(actions)]
    taken = np.concatenate([widths[action, part] for action, part in enumerate(parts)]).astype(np.float64)
    mean_width, spare = taken.mean(), max(1.0, count - float(taken @ taken))
    inverses = whiteners.transpose(0, 2, 1) @ whiteners
    low, high = min(0, data.reward.min()) / (1 - gamma), max(0, data.reward.max()) / (1 - gamma)
    value = np.zeros(len(x) + 1)  # the last entry is the end of an episode, and stays 0
    limit, sweeps, moved = math.ceil(5 / (1 - gamma)), 0, math.inf
    with bar("lcb: sweeps", limit, "sweeps") as progress:
        while sweeps < limit and moved > _TOLERANCE * np.abs(data.reward).max():
            target = data.reward + gamma * value[data.after]
            level = target.mean()
            target -= level
            moments = np.zeros((actions, x.shape[1]))
            for action in range(actions):
                for block in data.blocks(action):
                    moments[action] += target[block].astype(np.float32) @ x[block]
            weights = (inverses @ moments[:, :, None])[:, :, 0]
            residual = target @ target - (weights * moments).sum() - config.ridge * (weights**2).sum()
            penalty = config.kappa * math.sqrt(max(0.0, residual) / spare)
            q = weights.astype(np.float32) @ x.T - np.float32(penalty) * widths
            new = (q.max(0) + (level + penalty * mean_width)).clip(low, high)
            moved, value[:-1], sweeps = np.abs(new - value[:-1]).max(), new, sweeps + 1
            progress.update()
    scale = math.sqrt(2 / x.shape[1])
    policy = Policy(
        weights=(scale * weights.T).astype(np.float32),
        bias=np.full(actions, level + penalty * mean_width, np.float32),
        whiteners=(penalty * scale * whiteners).astype(np.float32) if penalty else None,
    )
    report = {
        "transitions": count,
        "sweeps": sweeps,
        "last_change": float(moved),
        "penalty_scale": penalty,
        "mean_width": float(mean_width),
        "mean_value": float(value[:-1].mean()),
        "share_at_min": float(np.mean(value[:-1] <= low)),
        "share_at_max": float(np.mean(value[:-1] >= high)),
    }
    return policy, report
