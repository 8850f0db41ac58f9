import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phistore import PhistoreError
from phistore.envs.tabular import MDP
from phistore.models import bounds

# Two states that never change. Action 0 pays 1 in the first, and nothing else pays but 0.5 for action 1 in the second.
STILL = MDP(np.eye(2)[:, None].repeat(2, 1), np.array([[1, 0], [0, 0.5]]), np.array([0.75, 0.25]), 0.5)
HALF, TARGET = np.full(2, 0.5), np.eye(2)


def random_mdp(rng, states=5, actions=3):
    transition = rng.dirichlet(np.full(states, 0.5), (states, actions))
    return MDP(transition, rng.uniform(-1, 1, (states, actions)), rng.dirichlet(np.ones(states)), rng.uniform(0, 0.9))


def test_lemma_1_by_hand():
    terms = bounds.lemma_1(STILL, TARGET, np.full((2, 2), 0.5))
    assert terms == pytest.approx({"kl": np.log(2), "bound": 4 * np.sqrt(2 * np.log(2)), "gap": 0.875})


def test_theorems_2_and_4_by_hand():
    merged = np.zeros(2, int)
    j_r, j_t = np.sqrt((0.5**2 + 0.25**2) / 2), np.sqrt(np.log(2) / 2)
    shared = {"r_max": 1, "j_r": j_r, "j_t": j_t, "epsilon": 4 * j_r + 8 * j_t, "chi2": 0.25, "shift": 1.5}
    shared |= {"constant": 8, "pretraining": 1.5 * shared["epsilon"]}
    kl = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    own = {"kl": kl, "cloning": 8 * np.sqrt(kl / 2), "bound": shared["pretraining"] + 8 * np.sqrt(kl / 2), "gap": 0.875}
    assert bounds.theorem_2(STILL, HALF, TARGET, merged, HALF[None]) == pytest.approx(shared | own)
    # The printed order, chi2(offline || target), would give 1/3.
    own = {"cloning": 4, "bound": shared["pretraining"] + 4}
    assert bounds.theorem_4(STILL, HALF, TARGET, merged, 8) == pytest.approx(shared | own)


def test_theorem_3_by_hand():
    terms = bounds.theorem_3(STILL, HALF, TARGET, np.eye(2), np.zeros((2, 2)), STILL.reward, STILL.transition)
    wanted = {"epsilon": 0, "gradient": 1, "psi": 1, "constant": 2 + 2, "bound": 4, "gap": 0.875}
    assert {key: terms[key] for key in wanted} == pytest.approx(wanted)


def test_theorem_3_fails_with_the_printed_constant_and_holds_with_ours():
    cluster = np.arange(200) // 100
    psi = np.eye(2).repeat(100, 1)[[[0, 1], [1, 1]]] / 100
    r = np.array([[1.0, 1.0], [0, 0]])
    mdp = MDP(psi[cluster], r[cluster], psi[0, 0], 0.99)
    theta, target = np.log([[0.999, 0.001]] * 2), np.eye(2)[np.zeros(200, int)]
    terms = bounds.theorem_3(mdp, np.full(200, 0.005), target, np.eye(2)[cluster], theta, r, psi)
    printed = (100 + 0.99 * psi.max() * 100**2) * terms["gradient"]
    assert (terms["gap"], printed, terms["bound"]) == pytest.approx((9.008, 0.398, 20.0), abs=1e-3)


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_every_bound_holds_on_random_mdps(seed):
    rng = np.random.default_rng(seed)
    mdp, offline, latent = random_mdp(rng), rng.dirichlet(np.ones(5)), rng.permutation(5) % rng.integers(1, 6)
    target, policy, phi = rng.dirichlet(np.full(3, 0.3), 5), rng.dirichlet(np.ones(3), 5), rng.dirichlet([1, 1], 5)
    linear = rng.normal(size=(2, 3)), rng.uniform(-1, 1, (2, 3)), rng.dirichlet(np.ones(5), (2, 3))
    exact = MDP(np.einsum("sd,dat->sat", phi, linear[2]), phi @ linear[1], mdp.start, mdp.gamma)
    for terms in (
        bounds.lemma_1(mdp, target, policy),
        bounds.theorem_2(mdp, offline, target, latent, policy[: latent.max() + 1]),
        bounds.theorem_3(mdp, offline, target, phi, *linear),
        bounds.theorem_3(exact, offline, target, phi, *linear),  # with epsilon = 0 the other term stands alone
    ):
        assert terms["gap"] <= terms["bound"]
    pairs, gaps = (mdp.occupancy(target)[:, None] * target).ravel(), []
    for counts in rng.multinomial(400, pairs / pairs.sum(), 10).reshape(10, 5, 3):
        pooled = (np.eye(5)[latent].T @ counts + 1e-9)[latent]
        gaps.append(abs(mdp.value(pooled / pooled.sum(1, keepdims=True)) - mdp.value(target)))
    assert np.mean(gaps) <= bounds.theorem_4(mdp, offline, target, latent, 400)["bound"]


def test_a_perfect_representation_loses_nothing_though_the_policies_differ():
    rng, latent = np.random.default_rng(0), np.array([0, 0, 1, 1, 1])
    full = random_mdp(rng)
    mdp, target = MDP(full.transition[latent], full.reward[latent], full.start, 0.9), rng.dirichlet(np.ones(3), 5)
    clone = bounds.latent_clone(mdp, target, latent)
    terms = bounds.theorem_2(mdp, np.full(5, 0.2), target, latent, clone)
    assert terms["gap"] < 1e-12 and terms["bound"] < 1e-4 and np.abs(clone[latent] - target).max() > 0.1


def test_data_that_misses_the_targets_states_has_no_bound():
    with pytest.raises(PhistoreError, match="offline data does not"):
        bounds.theorem_4(STILL, np.array([1.0, 0]), TARGET, np.arange(2), 10)
