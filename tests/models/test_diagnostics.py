import numpy as np
import pytest

import phistore
from phistore.cli.render import render
from phistore.models.diagnostics import findings


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """A slow walk in 8 dimensions. The action is the sign of the first, and the reward is the second."""
    store, rng = phistore.Store(tmp_path_factory.mktemp("walk")), np.random.default_rng(0)
    states = rng.normal(size=(4000, 8))
    for t in range(1, 4000):
        states[t] = 0.95 * states[t - 1] + 0.3 * states[t]
    episode = {"observations": states, "actions": (states[:, 0] > 0) * 1, "rewards": states[:, 1], "truncated": True}
    phistore.convert([episode], name="walk", actions=2, store=store)

    def diagnose(vectors):
        phistore.materialize("walk", vectors=vectors, name="v", features=512, store=store)
        return phistore.diagnose("walk:v", store=store)

    return states, diagnose


def test_good_features_have_no_fault_and_the_values_that_theory_gives(walk):
    result = walk[1](walk[0])
    f, phi = result["measures"]["embedding"], result["measures"]["phi"]
    assert result["findings"] == [] and "No known fault" in render("diagnose", result)
    assert f["effective_rank"] == pytest.approx(8, abs=0.4)
    assert (f["kernel_neighbours"], f["kernel_strangers"]) == pytest.approx((np.exp(-0.05), np.exp(-1)), abs=0.06)
    assert (phi["kernel_neighbours"], phi["kernel_strangers"]) == pytest.approx(
        (f["kernel_neighbours"], f["kernel_strangers"]), abs=0.06
    )
    assert f["action_accuracy"] > 0.93 and f["reward_r2"] > 0.99
    assert result["measures"]["untrained phi"]["action_accuracy"] > 0.7


@pytest.mark.parametrize(
    "make", [lambda s: s[:, :1] * np.arange(1, 33), lambda s: np.ones((len(s), 32))], ids=["line", "point"]
)
def test_collapse_is_named(walk, make):
    assert [text.partition(":")[0] for text in walk[1](make(walk[0]))["findings"]] == ["collapse"]


def test_a_hash_is_named_and_its_probes_are_at_chance(walk):
    result = walk[1](np.random.default_rng(1).normal(size=(4000, 32)))
    assert [text.partition(":")[0] for text in result["findings"]] == ["hash-like phi"]
    f = result["measures"]["embedding"]
    assert f["retrieval"] < 0.05 and f["action_accuracy"] < 0.62 and f["reward_r2"] < 0.02


@pytest.mark.parametrize(("loss", "accuracy", "named"), [(0.05, 0.41, True), (0.05, 0.6, False), (3.0, 0.41, False)])
def test_a_trivial_task_is_a_low_loss_that_bought_nothing(loss, accuracy, named):
    sound = {"effective_rank": 40, "kernel_neighbours": 0.9, "kernel_strangers": 0.4, "action_accuracy": accuracy}
    measures = {"embedding": sound, "phi": sound, "untrained phi": {"action_accuracy": 0.4}}
    assert any(text.startswith("trivial") for text in findings(measures, 256, loss)) == named
