"""The bounds of Nachum and Yang on |J(policy) - J(target)|, term by term, for a tabular MDP.

Each function returns its terms by name, with the `bound` and, where it is of one policy, the true `gap`.
`offline` [S] is the offline data's distribution of states, under which actions are uniform. `latent` [S] gives each
state's representation as a number from 0. Policies are [S, A], or [Z, A] where they are latent.

Two errors of the paper are corrected: the constant of Theorem 3, and the order of Theorem 4's chi-square.
"""

import math

import numpy as np
from scipy import special

from phistore.envs.tabular import MDP, require_distribution
from phistore.errors import PhistoreError, require_range
from phistore.spec import Array

Terms = dict[str, float]


def lemma_1(mdp: MDP, target: Array, policy: Array) -> Terms:
    """Vanilla BC: gap <= Rmax / (1 - gamma)^2 sqrt(2 E KL(target || policy))."""
    kl = _mean(mdp.occupancy(target), special.rel_entr(target, policy).sum(1))
    return {"kl": kl, "bound": _constant(mdp) * math.sqrt(kl / 2), "gap": _gap(mdp, target, policy)}


def theorem_2(mdp: MDP, offline: Array, target: Array, latent: Array, policy: Array) -> Terms:
    """Any latent policy: gap <= shift epsilon + C sqrt(E KL(target_Z || policy) / 2)."""
    terms = representation_error(mdp, offline, target, *_best_models(mdp, offline, latent))
    kl = _mean(mdp.occupancy(target), special.rel_entr(latent_clone(mdp, target, latent), policy).sum(1)[latent])
    return _total(terms | {"kl": kl}, _constant(mdp), math.sqrt(kl / 2)) | {"gap": _gap(mdp, target, policy[latent])}


def theorem_3(mdp: MDP, offline: Array, target: Array, phi: Array, theta: Array, r: Array, psi: Array) -> Terms:
    """The policy softmax(phi theta), under linear models: gap <= shift epsilon + C |gradient of the BC loss|_1.

    phi: [S, d]. theta: [d, A]. The models are R = phi r with r [d, A], and P = phi psi with psi [d, A, S].
    The paper's C has psi's largest entry. The error sums over s', so it needs the largest sum of |psi| over s'.
    """
    reward, transition = phi @ r, np.einsum("sd,dat->sat", phi, psi)
    require_distribution("The linear model's transitions", transition)
    terms, policy = representation_error(mdp, offline, target, reward, transition), special.softmax(phi @ theta, axis=1)
    gradient = float(np.abs(phi.T @ (mdp.occupancy(target)[:, None] * (policy - target))).sum())
    horizon, reach = 1 / (1 - mdp.gamma), float(np.abs(psi).sum(2).max())
    constant = float(np.abs(r).max()) * horizon + mdp.gamma * terms["r_max"] * reach * horizon**2
    return _total(terms | {"gradient": gradient, "psi": reach}, constant, gradient) | {"gap": _gap(mdp, target, policy)}


def theorem_4(mdp: MDP, offline: Array, target: Array, latent: Array, demonstrations: int) -> Terms:
    """Tabular BC on N draws from the target's occupancy: E gap <= shift epsilon + C sqrt(|Z| |A| / N)."""
    require_range("demonstrations", demonstrations, 1)
    terms = representation_error(mdp, offline, target, *_best_models(mdp, offline, latent))
    return _total(terms, _constant(mdp), math.sqrt((latent.max() + 1) * mdp.actions / demonstrations))


def representation_error(mdp: MDP, offline: Array, target: Array, reward: Array, transition: Array) -> Terms:
    """The terms that all three theorems share, for models of each state's reward [S, A] and transitions [S, A, S]."""
    require_distribution("offline", offline)
    visited = mdp.occupancy(target)
    if (visited[offline == 0] > 1e-12).any():
        raise PhistoreError("The target visits a state that the offline data does not, so there is no bound.")
    horizon, r_max = 1 / (1 - mdp.gamma), float(max(np.abs(mdp.reward).max(), np.abs(reward).max()))
    j_r = math.sqrt(_mean(offline, ((mdp.reward - reward) ** 2).mean(1)))
    j_t = math.sqrt(_mean(offline, special.rel_entr(mdp.transition, transition.clip(0)).sum(2).mean(1)) / 2)
    chi2 = float(((visited - offline)[offline > 0] ** 2 / offline[offline > 0]).sum())
    epsilon = mdp.actions * (j_r * horizon + 2 * mdp.gamma * r_max * j_t * horizon**2)
    return {"r_max": r_max, "j_r": j_r, "j_t": j_t, "epsilon": epsilon, "chi2": chi2, "shift": 1 + math.sqrt(chi2)}


def latent_clone(mdp: MDP, target: Array, latent: Array) -> Array:
    """[Z, A]: what BC on unlimited demonstrations finds. It is uniform where the target never goes."""
    return _by_latent(mdp.occupancy(target), latent, target, np.full_like(target, 1 / mdp.actions))


def _best_models(mdp: MDP, offline: Array, latent: Array) -> tuple[Array, Array]:
    """Means within each latent state minimise both errors."""
    reward, transition = (_by_latent(offline, latent, true, true)[latent] for true in (mdp.reward, mdp.transition))
    return reward, transition


def _by_latent(weights: Array, latent: Array, values: Array, otherwise: Array) -> Array:
    """The weighted mean of `values` in each latent state, or the plain mean of `otherwise` where it has no weight."""
    members = np.eye(latent.max() + 1)[latent].T
    mass = members @ weights
    weighted = np.tensordot(members * weights / np.where(mass > 0, mass, 1)[:, None], values, 1)
    plain = np.tensordot(members / members.sum(1, keepdims=True).clip(1), otherwise, 1)
    means: Array = np.where((mass > 0).reshape(-1, *[1] * (values.ndim - 1)), weighted, plain)
    return means


def _mean(weights: Array, values: Array) -> float:
    """An infinite value counts only where it has weight."""
    return max(0.0, float(weights[weights > 0] @ values[weights > 0]))


def _constant(mdp: MDP) -> float:
    return 2 * float(np.abs(mdp.reward).max()) / (1 - mdp.gamma) ** 2


def _gap(mdp: MDP, target: Array, policy: Array) -> float:
    return abs(mdp.value(policy) - mdp.value(target))


def _total(terms: Terms, constant: float, error: float) -> Terms:
    parts = {"pretraining": terms["shift"] * terms["epsilon"], "cloning": constant * error}
    return {**terms, "constant": constant, **parts, "bound": sum(parts.values())}
