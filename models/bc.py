"""Behaviour cloning: multinomial logistic regression on phi, with the ridge chosen on held-out demonstrations."""

import functools
from typing import Any

import numpy as np
from scipy import optimize, special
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
_RANK = 256


class _Problem:
    """Minimises mean NLL + ridge |W|^2 / 2 by L-BFGS. The bias has a token ridge, for actions that never occur.

    A few hundred directions hold nearly all of phi's variance. Rescaling those by their curvature takes L-BFGS from
    thousands of iterations to tens, and does not move the optimum.
    """

    def __init__(self, phi: Array, actions: int, rng: np.random.Generator) -> None:
        self._phi, self._actions = phi, actions
        rows, rank = len(phi), min(_RANK, *phi.shape)
        sketch = phi.T @ _axes(phi @ (phi.T @ rng.standard_normal((rows, rank), np.float32)))[0]
        self._basis, squares = _axes(sketch)
        self._variance = squares / rows

    def solve(self, action: Array, ridge: float, start: Array, tolerance: float) -> tuple[Array, float]:
        """Fit the first len(action) rows, from `start` [d + 1, A], bias last. Returns the gradient's norm too."""
        phi, rows, curvature = self._phi[: len(action)], np.arange(len(action)), 0.5 / self._actions
        rest = (curvature * min(self._variance, default=0) + ridge) ** -0.5
        extra = ((curvature * self._variance + ridge) ** -0.5 - rest)[:, None].astype(np.float32)
        ridges = np.r_[np.full(phi.shape[1], ridge), 1e-6][:, None]

        def rescale(values: Array) -> Array:
            scaled = rest * values[:-1] + self._basis @ (extra * (self._basis.T @ values[:-1].astype(np.float32)))
            return np.vstack([scaled, values[-1] * curvature**-0.5])

        # Steps are taken from `start`, so that float32 products carry only the change and stay precise.
        base = _logits(phi, start)
        norm = np.inf

        def loss(flat: Array) -> tuple[float, Array]:
            nonlocal norm
            step = rescale(flat.reshape(start.shape))
            theta, log_p = start + step, special.log_softmax(base + _logits(phi, step), axis=1)
            error = np.exp(log_p)
            error[rows, action] -= 1
            error /= len(action)
            gradient = rescale(np.vstack([(error.T.astype(np.float32) @ phi).T, error.sum(0)]) + ridges * theta).ravel()
            norm = float(np.linalg.norm(gradient))
            return float(-log_p[rows, action].mean() + 0.5 * (ridges * theta**2).sum()), gradient

        def stop(_: Array) -> None:
            if norm < tolerance:
                raise StopIteration

        options = {"maxiter": 2000, "ftol": 0, "gtol": 0}
        result = optimize.minimize(
            loss, np.zeros(start.size), jac=True, method="L-BFGS-B", callback=stop, options=options
        )
        return start + rescale(result.x.reshape(start.shape)), float(np.linalg.norm(result.jac))


def _axes(tall: Array) -> tuple[Array, Array]:
    """The left singular vectors and the squared singular values, smallest first, less those lost in rounding."""
    precise = tall.astype(np.float64)
    squares, rotation = np.linalg.eigh(precise.T @ precise)
    kept = squares > 1e-12 * squares.max(initial=0)
    return (precise @ (rotation[:, kept] / np.sqrt(squares[kept]))).astype(np.float32), squares[kept]


def _logits(phi: Array, theta: Array) -> Array:
    logits: Array = phi @ theta[:-1].astype(np.float32) + theta[-1]
    return logits


@functools.cache
def _scipys_blas() -> Any:
    """SciPy brings a second BLAS, whose idle threads would spin on the cores that NumPy's need."""
    pools = ThreadpoolController()
    return pools.select(filepath=[pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]])


def clone(phi: Array, action: Array, actions: int, seed: int, ridge: float | None = None) -> tuple[Policy, Json]:
    """phi [n, d] float32, which is centred in place, and action [n], both in a random order.

    The last fifth chooses the ridge, unless one is given; the policy is then fitted on all.
    """
    mean = phi.mean(0, np.float64).astype(np.float32)
    phi -= mean
    split = fitted_count(len(action))
    theta = np.zeros((phi.shape[1] + 1, actions))
    tried: list[tuple[float, float, float, Array]] = []
    ridges = RIDGES if ridge is None else (ridge,)
    with _scipys_blas().limit(limits=1), bar("bc", len(ridges) + 1, "fits") as progress:
        problem = _Problem(phi, actions, np.random.default_rng(seed))
        for ridge in ridges:
            theta, _ = problem.solve(action[:split], ridge, theta, _ROUGH)
            nll, accuracy = nll_and_accuracy(_logits(phi[split:], theta), action[split:])
            tried.append((nll, ridge, accuracy, theta))
            progress.update()
            if tried[-1][0] > 1.005 * min(entry[0] for entry in tried):
                break
        nll, ridge, accuracy, theta = min(tried, key=lambda entry: entry[0])
        theta, norm = problem.solve(action, ridge, theta, TOLERANCE)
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
    return Policy(theta[:-1].astype(np.float32), (theta[-1] - mean @ theta[:-1]).astype(np.float32)), report


def clone_embeddings(
    kind: str, embedding: Array, action: Array, encoder: Artifact, seed: int, features: int | None = None
) -> tuple[Policy, Json]:
    """phi is computed from the embedding, so that a table's two layouts give one policy."""
    if kind == "linear":
        return clone(Projection.load(encoder).expand(embedding, features), action, encoder.spec.actions, seed)
    from phistore.models.mlp_bc import clone_mlp

    return clone_mlp(embedding, action, encoder.spec.actions, seed)
