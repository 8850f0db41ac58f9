"""How well data covers each action at a state: the ridge regressions' covariances, and their widths.

With x = sqrt(2/d) phi,   Sigma_a = ridge I + sum_{a_i = a} x_i x_i^T   and   u(s, a) = sqrt(x^T Sigma_a^-1 x).
Scaling the ridge by d/2 gives the same numbers from phi itself, so x is never formed.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from phistore.spec import Array

_PANEL = 128


def moments(phi: Array) -> Array:
    """phi [n, d] -> the sum of [phi, 1] [phi, 1]^T, float64 [d + 1, d + 1]. Those of two sets of rows add up."""
    rows = np.ones((len(phi), phi.shape[1] + 1))
    rows[:, :-1] = phi
    return rows.T @ rows


def widths(phi: Array, whiteners: Array) -> Array:
    """|whiteners[a] phi|, [n, A]. They are lower triangular, so working in panels skips nearly half the products."""
    actions, d, _ = whiteners.shape
    squares = np.zeros((actions, len(phi)), np.float32)
    for start in range(0, d, _PANEL):
        white = whiteners[:, start : start + _PANEL, : start + _PANEL] @ phi[:, : min(d, start + _PANEL)].T
        squares += np.einsum("adn,adn->an", white, white)
    return np.sqrt(squares.T)


@dataclass(frozen=True)
class Geometry:
    whiteners: Array
    """[A, d, d]: the inverse of each covariance's Cholesky factor."""
    sums: Array
    """[A, d]: the sum of phi over each action's steps."""
    ridge: Array
    """As it applies to phi."""

    @classmethod
    def of(cls, by_action: Iterable[Array], ridge: float) -> "Geometry":
        """From each action's `moments`."""
        from scipy import linalg

        whiteners, sums = [], []
        for one in by_action:
            d = len(one) - 1
            penalty = ridge * d / 2 * np.eye(d)
            whiteners.append(np.float32(linalg.lapack.dtrtri(np.linalg.cholesky(one[:-1, :-1] + penalty), lower=1)[0]))
            sums.append(one[-1, :-1].copy())
        return cls(np.array(whiteners), np.array(sums), penalty[0, 0])

    @classmethod
    def of_steps(cls, phi: Array, action: Array, actions: int, ridge: float) -> "Geometry":
        return cls.of((moments(phi[action == one]) for one in range(actions)), ridge)

    def coverage(self, phi: Array, chosen: Array, weight: float) -> float:
        """The largest generalised eigenvalue of `weight` times the moments of (phi, chosen) against the data's.

        For one-hot features it is the largest ratio of the policy's count of a pair to the data's.
        """
        whitened = (phi[chosen == action] @ whitener.T for action, whitener in enumerate(self.whiteners))
        grams = (rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows for rows in whitened if len(rows))
        return weight * max(float(np.linalg.eigvalsh(gram)[-1]) for gram in grams)
