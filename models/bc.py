"""Behaviour cloning: multinomial logistic regression on phi, with the ridge chosen on held-out demonstrations."""

import functools
import math
from typing import Any

import numpy as np
from scipy import optimize
from threadpoolctl import ThreadpoolController

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.fourier import Projection
from phistore.models.held_out import fitted_count, nll_and_accuracy
from phistore.models.policy import Policy
from phistore.progress import bar
from phistore.spec import Array, Json

RIDGES = tuple(10 ** (1 - power / 2) for power in range(15))
"""From 10 down to 1e-6, for a loss that is a mean over demonstrations."""
TOLERANCE = 3e-4
"""On the norm of the preconditioned gradient, whose square is about twice the loss that is left to gain."""
_ROUGH = 1e-2
"""Enough to compare ridges."""
_FIRST_AXES, _SKETCH_ROWS = 128, 2048


class _Problem:
    """Minimises mean NLL + ridge |W|^2 / 2. The bias has a token ridge, for actions that never occur.

    Reading phi is what costs. So W is sought in a subspace, which starts as phi's main axes. Each round solves the
    small problem there, and then adds what the true gradient has outside it. Later ridges reuse all of it.
    """

    def __init__(self, phi: Array, actions: int) -> None:
        self._phi, self._curvature = phi, 0.5 / actions
        self._axes, self._inputs = np.zeros((0, phi.shape[1]), np.float32), np.ones((1, len(phi)), np.float32)
        self._variance = np.ones(1)
        self.theta: Array = np.zeros((actions, 1))
        """[A, m]: the bias, and then the weight of each axis so far."""
        some = phi[:_SKETCH_ROWS]
        self._widen(phi[:_FIRST_AXES] @ some.T @ some)
        self._outside = float(self._variance[1:].min()) if len(self._axes) else 0.0

    def logits(self, rows: slice) -> Array:
        return np.asarray(self.theta.astype(np.float32) @ self._inputs[:, rows]).T

    def weights(self) -> Array:
        return np.asarray(self._axes.T @ self.theta[:, 1:].T.astype(np.float32))

    def solve(self, action: Array, ridge: float, tolerance: float) -> float:
        """Fit the first len(action) rows, from where theta stands. Returns the preconditioned gradient's norm."""
        self.theta = np.pad(self.theta, ((0, 0), (0, len(self._inputs) - self.theta.shape[1])))
        outer, norm = 1.0, math.inf
        while True:
            before = norm
            error, inner = self._solve_inside(action, ridge, max(tolerance / 2, outer / 10))
            rest = self._orthogonal(error @ self._phi[: len(action)])
            outer = float(np.linalg.norm(rest)) / math.sqrt(self._curvature * self._outside + ridge)
            norm, size = math.hypot(inner, outer), len(self._axes)
            if norm >= tolerance:
                self._widen(rest)
            if norm < tolerance or (len(self._axes) == size and not norm < before / 2):  # only rounding is left
                return norm

    def _orthogonal(self, directions: Array) -> Array:
        return np.asarray(directions - directions @ self._axes.T @ self._axes)

    def _widen(self, directions: Array) -> None:
        """Normalising magnifies what rounding left inside the subspace, so that is taken out again afterwards."""
        axes = _orthonormal(directions, 1e-5 * float(np.linalg.norm(directions)))
        axes = _orthonormal(self._orthogonal(axes), 0.5) if len(self._axes) else axes
        inputs = axes @ self._phi.T
        self._axes, self._inputs = np.vstack([self._axes, axes]), np.vstack([self._inputs, inputs])
        self._variance = np.r_[self._variance, np.square(inputs).mean(1)]
        self.theta = np.pad(self.theta, ((0, 0), (0, len(axes))))

    def _solve_inside(self, action: Array, ridge: float, tolerance: float) -> tuple[Array, float]:
        """By L-BFGS, with each axis scaled by its curvature. Returns the logits' gradient [A, n], and theta's norm."""
        inputs, rows, start = self._inputs[:, : len(action)], np.arange(len(action)), self.theta
        ridges = np.r_[1e-6, np.full(len(self._axes), ridge)]
        scale = (self._curvature * self._variance + ridges) ** -0.5
        # Steps are taken from `start`, so that float32 products carry only the change and stay precise.
        base, error, norm = (start.astype(np.float32) @ inputs).astype(np.float64), np.zeros(()), math.inf

        def loss(flat: Array) -> tuple[float, Array]:
            nonlocal error, norm
            step = flat.reshape(start.shape) * scale
            logits, self.theta = base + step.astype(np.float32) @ inputs, start + step
            logits -= logits.max(0)
            taken, chances = logits[action, rows], np.exp(logits, out=logits)
            total = chances.sum(0)
            error = np.multiply(chances, 1 / (total * len(rows)), dtype=np.float32)
            error[action, rows] -= 1 / len(rows)
            gradient = (error @ inputs.T + ridges * self.theta) * scale
            norm = float(np.linalg.norm(gradient))
            return float(np.mean(np.log(total) - taken) + 0.5 * (ridges * self.theta**2).sum()), gradient.ravel()

        def stop(_: Array) -> None:
            if norm < tolerance:
                raise StopIteration

        options = {"maxiter": 2000, "ftol": 0, "gtol": 0}
        optimize.minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", callback=stop, options=options)
        return error, norm


def _orthonormal(rows: Array, least: float) -> Array:
    """The principal axes along which the rows reach further than `least`."""
    precise = rows.astype(np.float64)
    squares, rotation = np.linalg.eigh(precise @ precise.T)
    kept = squares > least**2
    return np.asarray((rotation[:, kept] / np.sqrt(squares[kept])).T @ precise, np.float32)


@functools.cache
def _scipys_blas() -> Any:
    """SciPy brings a second BLAS, whose idle threads would spin on the cores that NumPy's need."""
    pools = ThreadpoolController()
    return pools.select(filepath=[pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]])


def clone(phi: Array, action: Array, actions: int, ridge: float | None = None) -> tuple[Policy, Json]:
    """phi [n, d] float32, which is centred in place, and action [n], both in a random order.

    The last fifth chooses the ridge, unless one is given; the policy is then fitted on all.
    """
    mean = np.full(len(phi), 1 / len(phi), np.float32) @ phi
    phi -= mean
    split = fitted_count(len(action))
    tried: list[tuple[float, float, float, Array]] = []
    ridges = RIDGES if ridge is None else (ridge,)
    with _scipys_blas().limit(limits=1), bar("bc", len(ridges) + 1, "fits") as progress:
        problem = _Problem(phi, actions)
        for ridge in ridges:
            problem.solve(action[:split], ridge, _ROUGH)
            nll, accuracy = nll_and_accuracy(problem.logits(slice(split, None)), action[split:])
            tried.append((nll, ridge, accuracy, problem.theta))
            progress.update()
            if tried[-1][0] > 1.005 * min(entry[0] for entry in tried):
                break
        nll, ridge, accuracy, problem.theta = min(tried, key=lambda entry: entry[0])
        norm = problem.solve(action, ridge, TOLERANCE)
        progress.update(len(ridges) + 1 - len(tried))
    if norm > _ROUGH:
        raise PhistoreError(f"Behaviour cloning did not converge: the gradient's norm is still {norm:.2g}.")
    report = {
        "ridge": ridge,
        "held_out_nll": nll,
        "held_out_accuracy": accuracy,
        "gradient_norm": norm,
        "ridges_tried": [[entry[1], entry[0]] for entry in tried],
    }
    weights = problem.weights()
    return Policy(weights, (problem.theta[:, 0] - mean @ weights).astype(np.float32)), report


def clone_embeddings(
    kind: str, embedding: Array, action: Array, encoder: Artifact, seed: int, features: int | None = None
) -> tuple[Policy, Json]:
    """phi is computed from the embedding, so that a table's two layouts give one policy."""
    if kind == "linear":
        return clone(Projection.load(encoder).expand(embedding, features), action, encoder.spec.actions)
    from phistore.models.mlp_bc import clone_mlp

    return clone_mlp(embedding, action, encoder.spec.actions, seed)
