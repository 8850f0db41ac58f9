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
    result, report = clone(phi.copy(), action, 4, 0)  # the fourth action never occurs
    fitted = softmax(phi.astype(float) @ result.weights + result.bias, axis=1)
    error = (fitted - np.eye(4)[action]) / 1500
    assert np.abs(phi.T @ error + report["ridge"] * result.weights).max() < 1e-4
    assert np.abs(error.sum(0)).max() < 1e-4
    assert np.abs(fitted[:, :3] - chance).mean() < 0.05 and fitted[:, 3].max() < 0.01


def test_bc_chooses_a_strong_ridge_for_noise_and_a_weak_one_for_signal():
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(1000, 20)).astype("float32")
    noise, signal = (clone(phi.copy(), action, 2, 0)[1] for action in (rng.integers(0, 2, 1000), (phi[:, 0] > 0) * 1))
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


@pytest.mark.parametrize("kappa", [0, 2])
def test_lcb_equals_the_formulas_written_out(small, expected, kappa):
    d, gamma, start = 24, 0.8, 700
    view = small.features("pong:flat").first(3000)
    phistore.select(view.last(3000 - start), name="part", store=small)
    report = phistore.lcb("pong:flat", name="plan", selection="part", features=d, gamma=gamma, kappa=kappa, store=small)

    x = small.features("pong:flat").phi[:, :d].astype(float) * np.sqrt(2 / d)
    rows = np.array([i for i in range(start, 3000) if expected["has_next"][i] or expected["terminated"][i]])
    a, r, live = expected["action"][rows], expected["reward"][rows].astype(float), ~expected["terminated"][rows]
    inverse = [np.linalg.inv(np.eye(d) + x[rows[a == b]].T @ x[rows[a == b]]) for b in range(6)]
    u = np.stack([np.sqrt(np.sum(x @ inverse[b] * x, axis=1)) for b in range(6)], axis=1)
    value = np.zeros(len(x))
    for _ in range(report["sweeps"]):
        y = r + gamma * live * value[rows + 1]
        w = np.stack([inverse[b] @ x[rows[a == b]].T @ (y[a == b] - y.mean()) for b in range(6)], axis=1)
        residuals = y - y.mean() - (x[rows] @ w)[np.arange(len(rows)), a]
        c = kappa * np.sqrt(residuals @ residuals / (len(rows) - np.sum(u[rows, a] ** 2)))
        q = y.mean() + x @ w - c * (u - u[rows, a].mean())
        value = q.max(1).clip(-1 / (1 - gamma), 1 / (1 - gamma))
    assert (report["transitions"], report["penalty_scale"]) == (len(rows), pytest.approx(c, rel=1e-4))
    assert report["sweeps"] > 10
    np.testing.assert_allclose(
        Policy.load(small.artifact("plan")).scores(small.features("pong:flat").phi[:]), q, atol=1e-4
    )


def test_pessimism_passes_over_a_lucky_action_that_was_hardly_tried(store):
    rng = np.random.default_rng(0)
    pulls = [(0, float(rng.random() < 0.6)) for _ in range(300)] + [(1, 1.0)] * 2
    episodes = [{"observations": [[1.0]], "actions": [a], "rewards": [r], "terminated": True} for a, r in pulls]
    phistore.convert(episodes, name="bandit", actions=2, store=store)
    phistore.materialize("bandit", encoder=lambda s: s, name="v", features=64, store=store)
    choices = []
    for kappa in (0, 2):
        phistore.lcb("bandit:v", name="plan", kappa=kappa, store=store)
        choices.append(Policy.load(store.artifact("plan")).scores(store.features("bandit:v").phi[:1]).argmax())
    assert choices == [1, 0]
