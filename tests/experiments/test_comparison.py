import csv
import re

import gymnasium
import numpy as np
import pytest
from scipy import stats

import phistore
from phistore.cli.render import render
from phistore.experiments import cells
from phistore.experiments.statistics import aggregate, interquartile_mean, scored_cells, summarise
from phistore.experiments.study import METHODS

STUDY = """
seeds = 1
episodes = 2
steps = 60
demos = [400]
[games.pole]
last = 1000
teacher = 500
[methods]
"""


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    """Noisy play, and then 1,000 steps of a teacher."""
    store, env, rng = (
        phistore.Store(tmp_path_factory.mktemp("pole")),
        gymnasium.make("CartPole-v1"),
        np.random.default_rng(0),
    )
    episodes = []
    for number, noise in enumerate([0.7] * 30 + [0.0] * 2):
        states, actions, ends = [env.reset(seed=number)[0]], [], (False, False)
        while not any(ends):
            actions.append(int(rng.integers(2) if rng.random() < noise else states[-1] @ [0.05, 0.2, 3, 1] > 0))
            state, _, *ends, _ = env.step(actions[-1])
            states.append(state)
        episodes.append(
            {
                "observations": states,
                "actions": actions,
                "rewards": [1] * len(actions),
                "terminated": ends[0],
                "truncated": ends[1],
            }
        )
    phistore.convert(episodes, name="pole", env="CartPole-v1", store=store)
    return store


def test_every_method_runs_on_cartpole_and_a_rerun_does_nothing(pole, tmp_path, monkeypatch):
    names = [name for name in METHODS if name != "large"]  # on vectors, it is the default again
    (tmp_path / "study.toml").write_text(
        STUDY + "".join(f"{name} = {{embedding = 8, features = 128}}\n" for name in names)
    )
    result = phistore.compare(tmp_path / "study.toml", out=tmp_path, store=pole)
    assert [(row["method"], row["done"]) for row in result["rows"]] == [(name, 1) for name in names]
    scores = {row["method"]: row["mean"] for row in result["rows"]}
    assert all(scores[name] > 0.1 for name in ("fourier", "vanilla", "energy", "dbc")), scores  # each kind of policy
    assert all(name in render("compare", result) for name in names)
    for name in names:
        assert phistore.show(f"pole.{name}", store=pole)["config"]["exclude_last"] == 1000
    monkeypatch.setattr(cells, "_run_cell", lambda *_: pytest.fail("a finished cell ran again"))
    assert phistore.compare(tmp_path / "study.toml", out=tmp_path, store=pole) == result

    page = phistore.report(tmp_path)
    html = (tmp_path / "report.html").read_text()
    assert page["rows"] == result["rows"] and html.count("<svg") == 3
    assert not re.search(r'(src|href)="(?!#)', html)


def test_a_failed_cell_is_shown_as_text_and_tried_again(pole, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise phistore.PhistoreError("=1+1 <script>")

    options = {"methods": ["untrained"], "demos": [50, 100], "seeds": 1, "episodes": 2, "last": 1000, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(cells, "evaluate", fail)
        assert phistore.compare("pole", store=pole, **options)["failed"] == 2
    phistore.report(tmp_path)
    assert "&lt;script&gt;" in (tmp_path / "report.html").read_text()
    with (tmp_path / "results.csv").open() as file:
        assert [(row["status"], row["score"], row["error"][0]) for row in csv.DictReader(file)] == [
            ("failed", "", "e")
        ] * 2
    assert phistore.compare("pole", store=pole, **options)["failed"] == 0


def test_pixel_methods_stop_early_and_their_stored_policy_is_the_trained_head(pole, tmp_path):
    phistore.compare(
        "pole", methods=["vanilla"], demos=[10], seeds=1, episodes=1, last=1000, steps=400, out=tmp_path, store=pole
    )
    encoder, stacks = pole.artifact("pole.vanilla"), pole.dataset("pole").stacks(np.arange(50))
    assert encoder.config["steps"] == pole.artifact("pole.vanilla.trial").details["best_step"] < 400
    from phistore.models.encoder import Network

    kernel, bias = encoder.arrays("heads.npz").values()
    agent = phistore.Agent(pole.artifact("pole.vanilla.policy"))
    logits = Network.of(encoder).stacks(stacks) @ kernel + bias
    np.testing.assert_allclose(
        agent.policy.scores(agent.featurizer.embedding(stacks).astype("float32")), logits, atol=0.02
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1", "'seed'"),
        ("seeds = 'x'", "wrong type"),
        ("[games", "line 1|end of document"),
        ("[games.pole]\n[methods.mine]", "'mine'"),
        ("", "at least one game"),
    ],
)
def test_a_bad_study_file_is_named(pole, tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(phistore.PhistoreError, match=f"study.toml: .*({message})"):
        phistore.compare(tmp_path / "study.toml", out=tmp_path, store=pole)


def test_figures_by_hand():
    def cell(game, method, score):
        return {
            "game": game,
            "method": method,
            "demos": 9,
            **({"status": "done", "score": score} if score else {"status": "failed"}),
        }

    results = {
        "study": {"demos": [9], "methods": ["ours", "vanilla"]},
        "games": {"a": {"random": -20, "teacher": 20}, "b": {"random": 0, "teacher": 10}},
        "cells": [
            cell("a", "ours", 10),
            cell("a", "vanilla", -4),
            cell("a", "vanilla", -6),
            cell("b", "ours", 5),
            cell("b", "vanilla", None),
        ],
    }
    first, *_, other, _ = scored_cells(results)
    assert (first["normalised"], first["improvement"], first["gain"], other["improvement"]) == (0.75, 3.0, 0.375, None)
    assert [(row["mean"], row["failed"]) for row in summarise(results)] == [(0.625, 0), (None, 1)]


def test_the_interval_resamples_seeds_and_not_games():
    values = np.random.default_rng(0).normal(size=15)
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))
    assert aggregate([np.zeros(3), np.ones(3)])["ci95"] == [0.5, 0.5]
    low, high = aggregate([values[:7], values[7:]])["ci95"]
    assert low < interquartile_mean(values) < high
