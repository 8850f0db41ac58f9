from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg
from scipy.special import softmax

import phistore
from phistore import PhistoreError
from phistore.models.geometry import Geometry, widths
from phistore.models.low_rank import fit_low_rank, plan_low_rank
from phistore.models.lsvi import Plan, Planning
from phistore.models.plan_report import report_on
from phistore.models.policy import Policy
from phistore.models.steps import Steps
from phistore.pipelines import covariance


@pytest.mark.parametrize(("kappa", "trace", "prior"), [(0, 0, 0), (2, 0, 0), (2, 0.7, 3)])
def test_lsvi_equals_the_formulas_written_out(small, expected, kappa, trace, prior):
    d, gamma, start, stop = 24, 0.8, 700, 3000
    phistore.select(small.features("pong:flat").first(stop).last(stop - start), name="part", store=small)
    options = {"features": d, "gamma": gamma, "kappa": kappa, "trace": trace, "prior": prior}
    report = phistore.lcb("pong:flat", name="plan", selection="part", store=small, **options)

    x = small.features("pong:flat").phi[:, :d].astype(float) * np.sqrt(2 / d)
    rows = np.array([i for i in range(start, stop) if expected["has_next"][i] or expected["terminated"][i]])
    a, r, live = expected["action"][rows], expected["reward"][rows].astype(float), ~expected["terminated"][rows]
    inverse = [np.linalg.inv(np.eye(d) + x[rows[a == b]].T @ x[rows[a == b]]) for b in range(6)]
    u = np.stack([np.sqrt(np.sum(x @ inverse[b] * x, axis=1)) for b in range(6)], axis=1)
    phistore.select(small.features("pong:flat").select("part").by_return(top=0.3), name="best", store=small)
    phistore.bc("pong:flat", name="clone", selection="best", features=d, store=small)
    logits = Policy.load(small.artifact("clone")).scores(small.features("pong:flat").phi[:])
    value = np.zeros(len(x))
    for _ in range(report["sweeps"]):
        y = np.zeros(len(rows))
        for i in reversed(range(len(rows))):
            ahead = value[rows[i] + 1]
            if i + 1 < len(rows) and rows[i + 1] == rows[i] + 1:
                ahead = (1 - trace) * ahead + trace * y[i + 1]
            y[i] = r[i] + gamma * live[i] * ahead
        w = np.stack([inverse[b] @ x[rows[a == b]].T @ (y[a == b] - y.mean()) for b in range(6)], axis=1)
        residuals = y - y.mean() - (x[rows] @ w)[np.arange(len(rows)), a]
        sigma = np.sqrt(residuals @ residuals / (len(rows) - np.sum(u[rows, a] ** 2)))
        c = kappa * sigma
        q = y.mean() + x @ w - c * (u - u[rows, a].mean()) + prior * sigma * (logits - logits.max(1, keepdims=True))
        value = q.max(1).clip(-1 / (1 - gamma), 1 / (1 - gamma))
    assert (report["transitions"], report["penalty_scale"]) == (len(rows), pytest.approx(c, rel=1e-4))
    assert report["sweeps"] > 5
    scores = Policy.load(small.artifact("plan")).scores(small.features("pong:flat").phi[:])
    np.testing.assert_allclose(scores, q, atol=3e-4)

    chosen = q[rows].argmax(1)
    ratios = [
        linalg.eigvalsh(x[rows[chosen == b]].T @ x[rows[chosen == b]], np.linalg.inv(inverse[b])) for b in range(6)
    ]
    assert report["coverage"] == pytest.approx(np.max(ratios), rel=0.02)
    assert report["penalty_of_logged"]["median"] == pytest.approx(c * np.median(u[rows, a]), rel=1e-3)


def test_the_prior_follows_the_best_episodes_where_values_cannot_tell(store):
    """At a discount of 0, a reward on the second step says nothing of the first action."""
    episodes = [
        {"observations": [[0.0], [1.0]], "actions": [good, 0], "rewards": [0, good], "terminated": True}
        for good in [0, 0, 0, 1] * 50
    ]
    phistore.convert(episodes, name="d", store=store)
    phistore.materialize("d", encoder=lambda s: s, name="v", features=64, store=store)
    for top, action in ((0.25, 1), (1, 0)):
        phistore.lcb("d:v", name="plan", gamma=0, prior=2, prior_top=top, store=store)
        assert Policy.load(store.artifact("plan")).scores(store.features("d:v").phi[:1]).argmax() == action


def test_widths_in_panels_equal_the_plain_product():
    rng = np.random.default_rng(0)
    phi, whiteners = rng.normal(size=(7, 320)).astype("f"), np.tril(rng.normal(size=(3, 300, 300))).astype("f")
    np.testing.assert_allclose(widths(phi, whiteners), np.linalg.norm(whiteners @ phi[:, :300].T, axis=1).T, rtol=1e-4)


def test_widths_are_stored_once_and_go_with_their_table(small, monkeypatch):
    first = phistore.lcb("pong:flat", name="plan", gamma=0.5, workers=1, store=small)
    monkeypatch.setattr(covariance, "run_tasks", lambda *_: pytest.fail("the widths were computed again"))
    second = phistore.lcb("pong:flat", name="plan", gamma=0.6, kappa=4, store=small)
    assert first["widths"] == second["widths"] == "pong.flat.widths@1" and first["id"] != second["id"]
    monkeypatch.undo()
    assert phistore.lcb("pong:flat", name="plan", gamma=0.5, ridge=2, store=small)["widths"] == "pong.flat.widths@2"
    assert phistore.verify(store=small)["ok"]
    with pytest.raises(PhistoreError, match=r"needed by plan@1, plan@2, plan@3\."):
        phistore.delete("pong:flat", store=small)
    phistore.delete("plan", store=small)
    phistore.delete("pong:flat", store=small)
    assert [row["name"] for row in phistore.list(store=small)] == ["flat", "pong"]


@pytest.mark.parametrize("earned", [0.1, 1.0])
def test_values_at_their_ceiling_are_an_error_unless_the_rewards_bear_them_out(earned):
    phi, action, reward = np.ones((200, 2), "f"), np.zeros(100, int), np.r_[1, np.full(99, earned)].astype("f")
    steps = Steps.of_pairs(phi, phi, action, reward, action > 0, Geometry.of_steps(phi[::2], action, 1, 1))
    config, plan = Planning(0.9, 0), Plan(np.zeros((2, 1), "f"), 10.5, 0, {})
    if earned == 1:
        assert report_on(steps, config, plan, plan.policy(steps, config))["share_at_max"] == 1
    else:
        with pytest.raises(PhistoreError, match="diverged: 100%"):
            report_on(steps, config, plan, plan.policy(steps, config))


def test_extrapolation_without_a_penalty_diverges_and_leaves_no_policy(store):
    from phistore.envs.small import blocks

    env, rng, episodes = blocks(), np.random.default_rng(0), []
    habit = rng.integers(8, size=21)
    for seed in range(1500):
        state, info = env.reset(seed=seed)
        action = habit[info["state"]] if rng.random() < 0.9 else rng.integers(8)
        after, reward, over, *_ = env.step(action)
        ending = {"terminated": over, "truncated": not over}
        episodes.append({"observations": [state, after], "actions": [action, 0], "rewards": [reward, 0], **ending})
        if over:
            episodes[-1] |= {"actions": [action], "rewards": [reward]}
    phistore.convert(episodes, name="d", store=store)
    phistore.materialize("d", encoder=lambda states: states, name="v", features=128, store=store)
    with pytest.raises(PhistoreError, match="diverged"):
        phistore.lcb("d:v", name="plan", gamma=0.95, kappa=0, ridge=1e-3, store=store)
    assert not store.labels.get("plan")
    assert phistore.lcb("d:v", name="plan", gamma=0.95, store=store)["share_at_max"] < 0.5


def test_both_planners_walk_a_ring_to_its_reward_and_the_model_is_the_trained_one(store):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(60):
        actions = rng.integers(0, 2, 50)
        places = (rng.integers(9) + np.r_[0, np.cumsum(2 * actions - 1)]) % 9
        episodes.append(
            {"observations": np.eye(9)[places], "actions": actions, "rewards": places[1:] == 0, "truncated": True}
        )
    phistore.convert(episodes, name="ring", actions=2, store=store)
    recipe = replace(phistore.RECIPES["default"], embedding=8, features=128, contrastive_weight=1)
    phistore.train("ring", name="f", recipe=recipe, steps=150, store=store)
    phistore.materialize("ring", encoder="f", store=store)
    for planner in ("lsvi", "model"):
        phistore.lcb("ring:f", name=planner, planner=planner, gamma=0.8, store=store)
        agent = phistore.Agent(store.artifact(planner))
        assert agent.act(np.eye(9)[1:, None]).tolist() == [0] * 4 + [1] * 4, planner

    rows = store.artifact("ring.f.bank").arrays("bank.npz")["rows"]
    place, embedding = store.dataset("ring").states(rows).argmax(1), agent.featurizer.embedding(np.eye(9)[:, None])
    chances = softmax(embedding.astype("f") @ agent.policy.keys.swapaxes(1, 2) + agent.policy.offsets[:, None], axis=2)
    assert (chances @ np.eye(9)[place])[1, np.arange(9), (np.arange(9) + 1) % 9].min() > 0.9
    phistore.lcb("ring:f", name="model", planner="model", gamma=0.7, store=store)
    assert phistore.show("ring.f.bank", store=store)["versions"] == ["ring.f.bank@1"]


def test_planning_in_a_model_needs_one(small):
    with pytest.raises(PhistoreError, match="has no g"):
        phistore.lcb("pong:flat", name="plan", planner="model", store=small)


def test_em_recovers_a_low_rank_model_and_its_plan_avoids_what_the_data_lacks():
    rng = np.random.default_rng(0)
    true = rng.dirichlet([0.3, 0.3], (5, 2)) @ np.array([[0.6, 0.4, 0, 0, 0, 0], [0, 0, 0.3, 0.3, 0.3, 0.1]])
    state, action = rng.integers(5, size=20_000), rng.integers(2, size=20_000)
    action[state == 4] = 0
    after = (rng.random((20_000, 1)) > true[state, action].cumsum(1)).sum(1)
    model = fit_low_rank(state, action, after, (5, 2), rank=2, seed=0)
    counts = np.bincount(2 * state + action, minlength=10).reshape(5, 2)
    assert np.diff(model.log_likelihood).min() > -1e-12
    assert np.abs(model.phi @ model.mu - true)[counts > 0].max() < 0.04
    q = plan_low_rank(model, counts, np.ones((5, 2)), 0.5, alpha=1)
    assert q[4, 1] == -1 and q[counts > 0].min() > 1.7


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
