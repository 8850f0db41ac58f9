"""Rep-LCB to the letter, for small problems: a maximum-likelihood fit of P(s' | s, a) = mu(s') . phi(s, a)."""

from dataclasses import dataclass

import numpy as np

from phistore.spec import Array


@dataclass(frozen=True)
class LowRank:
    phi: Array
    """[S, A, rank]: a distribution over latent states; zero for a pair that the data lacks."""
    mu: Array
    """[rank, S + 1]: each latent state's distribution over next states. The last is the end of the episode."""
    log_likelihood: list[float]
    """The mean, before each round of EM."""


def fit_low_rank(state: Array, action: Array, after: Array, shape: tuple[int, int], rank: int, seed: int) -> LowRank:
    """By EM. `shape` is (S, A), and `after` is S where the episode ended."""
    from scipy import sparse

    rng, (states, actions), rows = np.random.default_rng(seed), shape, np.arange(len(state))
    pair = state * actions + action
    by_pair = sparse.csr_array((np.ones(len(rows)), (pair, rows)), (states * actions, len(rows)))
    by_next = sparse.csr_array((np.ones(len(rows)), (after, rows)), (states + 1, len(rows)))
    phi, mu = rng.dirichlet(np.ones(rank), states * actions), rng.dirichlet(np.ones(states + 1), rank).T
    history: list[float] = []
    while len(history) < 2 or (history[-1] - history[-2] > 1e-5 and len(history) < 500):
        joint = phi[pair] * mu[after]
        history.append(float(np.log(joint.sum(1)).mean()))
        posterior = joint / joint.sum(1, keepdims=True)
        phi, mu = by_pair @ posterior, by_next @ posterior
        phi, mu = phi / phi.sum(1, keepdims=True).clip(1e-300), mu / mu.sum(0).clip(1e-300)
    return LowRank(phi.reshape(states, actions, rank), mu.T, history)


def plan_low_rank(model: LowRank, counts: Array, reward: Array, gamma: float, alpha: float) -> Array:
    """Q [S, A] of the fitted model under r - b, where b = min(alpha |phi|_{Sigma^-1}, 2) x the largest reward.

    counts and reward: [S, A]. Sigma = I + the sum of phi phi^T over the data. A pair with no data gets the cap.
    """
    phi = model.phi
    inverse = np.linalg.inv(np.eye(phi.shape[2]) + np.einsum("sa,sai,saj->ij", counts, phi, phi))
    width = np.sqrt(np.einsum("sai,sai->sa", phi @ inverse, phi))
    lowered = reward - np.abs(reward).max() * np.where(counts > 0, np.minimum(alpha * width, 2), 2)
    q: Array = lowered
    for _ in range(round(10 / (1 - gamma))):
        q = lowered + gamma * phi @ (model.mu[:, :-1] @ q.max(1))
    return q
