"""The losses, those of Nachum and Yang's Algorithm 2 first, as pure functions of a batch of B transitions."""

from typing import Any

from phistore.featurestore.fourier import MIN_VARIANCE
from phistore.models.backend import ops


def masked_mean(values: Any, mask: Any) -> Any:
    return ops.sum(values * mask) / ops.maximum(ops.sum(mask), 1.0)


def contrastive(f: Any, g: Any, action: Any, mask: Any) -> Any:
    """mean_i(-e_ii + logsumexp_j e_ij), where e_ij = -|f(s_i) - g(s'_j, a_i)|^2 / 2 takes the ANCHOR's action.

    f: [B, k]. g: [B, A, k], of the next states. action: [B, A] one-hot. mask: [B], 1 where s' is known.
    """
    batch, actions, k = ops.shape(g)[0], g.shape[1], g.shape[2]
    # Spreading f over the actions makes all B x B dot products one matrix product. |f|^2 cancels between the terms.
    spread = ops.reshape(action[:, :, None] * f[:, None, :], (batch, actions * k))
    dots = ops.einsum("ic,jc->ij", spread, ops.reshape(g, (batch, actions * k)))
    energy = dots - 0.5 * ops.einsum("ia,ja->ij", action, ops.sum(g * g, axis=2))
    own = ops.sum(energy * ops.eye(batch), axis=1)
    return masked_mean(ops.logsumexp(energy - 1e30 * (1 - mask), axis=1) * mask - own * mask, mask)


def fourier(f: Any, mean: Any, square: Any, w: Any, b: Any) -> Any:
    """phi [B, d] of f [B, k], standardised by the moving means of f and f^2. w: [d, k]."""
    x = (f - mean) / ops.sqrt(ops.maximum(square - mean * mean, MIN_VARIANCE))
    return ops.cos(ops.einsum("ik,dk->id", x / f.shape[1] ** 0.5, w) + b)


def squared_error(predicted: Any, earned: Any, mask: Any) -> Any:
    return masked_mean(ops.square(earned - predicted), mask)


def behaviour(logits: Any, action: Any, mask: Any) -> Any:
    """The cross-entropy of the logged action. It is our addition, and not in the paper."""
    return masked_mean(-ops.sum(ops.log_softmax(logits) * action, axis=1), mask)


def gaussian(z: Any, mean: Any, log_variance: Any, mask: Any) -> Any:
    """The negative log-likelihood of z [B, k] under a diagonal Gaussian, less its constant."""
    return masked_mean(0.5 * ops.sum(ops.square(z - mean) * ops.exp(-log_variance) + log_variance, axis=1), mask)


def bisimulation(z: Any, earned: Any, mean: Any, deviation: Any, mask: Any, gamma: float) -> Any:
    """DBC: mean_i (|z_i - z_j|_1 - |r_i - r_j| - gamma W2(P_i, P_j))^2, with no gradient through the target.

    j is half a batch away from i, and so in another run.
    """

    def other(values: Any) -> Any:
        return ops.roll(values, ops.shape(z)[0] // 2, axis=0)

    w2 = ops.sqrt(ops.sum(ops.square(mean - other(mean)) + ops.square(deviation - other(deviation)), axis=1))
    target = ops.stop_gradient(ops.abs(earned - other(earned)) + gamma * w2)
    return masked_mean(ops.square(ops.sum(ops.abs(z - other(z)), axis=1) - target), mask * other(mask))
