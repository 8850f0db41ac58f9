import numpy as np
import pytest
from scipy.special import softmax

import phistore
from phistore.models.bc import clone
from phistore.models.policy import Policy


def test_bc_reaches_the_optimum_of_its_regularised_likelihood():
    rng = np.random.default_rng(0)
    phi = np.cos(rng.normal(size=(1500, 5)) @ rng.normal(0, 0.5, (5, 600)) + rng.uniform(0, 6, 600)).astype("float32")
    chance = softmax(phi @ rng.normal(0, 0.2, (600, 3)), axis=1)
    action = (rng.random((1500, 1)) > chance.cumsum(1)).sum(1)
    result, report = clone(phi.copy(), action, 4)  # the fourth action never occurs
    fitted = softmax(phi.astype(float) @ result.weights + result.bias, axis=1)
    error = (fitted - np.eye(4)[action]) / 1500
    assert np.abs(phi.T @ error + report["ridge"] * result.weights).max() < 3e-4
    assert np.abs(error.sum(0)).max() < 3e-4
    assert np.abs(fitted[:, :3] - chance).mean() < 0.05 and fitted[:, 3].max() < 0.01


@pytest.mark.parametrize("seed", range(12))
def test_bc_converges_at_any_shape_rank_and_ridge(seed):
    rng = np.random.default_rng(seed)
    rows, columns, states, actions = (
        rng.choice(sizes) for sizes in ([2, 90, 900], [1, 40, 300], [1, 7, 900], [1, 2, 18])
    )
    state, ridge = rng.integers(states, size=rows), rng.choice([1, 1e-3])
    phi, action = np.cos(rng.normal(0, 3, (states, columns))).astype("f")[state], state % actions
    result = clone(phi.copy(), action, actions, ridge)[0]
    error = (softmax(result.scores(phi.astype(float)), axis=1) - np.eye(actions)[action]) / rows
    assert np.abs((phi - phi.mean(0)).T @ error + ridge * result.weights).max() < 1e-3


def test_bc_chooses_a_strong_ridge_for_noise_and_a_weak_one_for_signal():
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(1000, 20)).astype("float32")
    noise, signal = (clone(phi.copy(), action, 2)[1] for action in (rng.integers(0, 2, 1000), (phi[:, 0] > 0) * 1))
    assert noise["ridge"] >= 0.1 and signal["ridge"] <= 1e-3
    assert noise["held_out_accuracy"] < 0.6 < 0.95 < signal["held_out_accuracy"]


def test_policies_need_no_frames_and_are_the_same_from_both_layouts(small):
    for path in small.root.rglob("*.tfrecord"):
        path.unlink()
    made = []
    for layout in ("compact", "expanded"):
        phistore.materialize("pong", encoder="flat", layout=layout, store=small)
        made.append(
            [
                f(table="pong:flat", name=f"{f.__name__}-{layout}", store=small)["id"]
                for f in (phistore.bc, phistore.lcb)
            ]
        )
    assert made[0] == made[1]


def test_bc_draws_only_from_the_last_rows(store):
    states = np.random.default_rng(0).normal(size=(600, 2))
    episode = {"observations": states, "actions": np.arange(600) // 400, "rewards": np.zeros(600), "terminated": True}
    phistore.convert([episode], name="d", actions=2, store=store)
    phistore.materialize("d", vectors=states, name="v", features=16, store=store)
    phistore.bc("d:v", name="clone", last=200, demos=150, store=store)
    assert (
        softmax(Policy.load(store.artifact("clone")).scores(store.features("d:v").phi[:]), axis=1)[:, 1].min() > 0.999
    )
    with pytest.raises(phistore.PhistoreError, match="--demos, out of 200 steps"):
        phistore.bc("d:v", name="clone", last=200, demos=201, store=store)
