import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phistore
from phistore.featurestore.samples import permuted
from tests.conftest import flat


@settings(max_examples=60)
@given(data=st.data())
def test_any_chain_of_selections_equals_masking_and_is_the_same_on_a_table(small, expected, data):
    views = [small.dataset("pong"), small.features("pong:flat")]
    episode, rows = expected["episode"], np.arange(len(expected["episode"]))
    returns = np.bincount(episode, expected["reward"])
    for _ in range(data.draw(st.integers(1, 3))):
        kind, n = (
            data.draw(st.sampled_from(["last", "first", "episodes", "by_return", "sample"])),
            data.draw(st.integers(0, 3000)),
        )
        argument = {"episodes": [n % 20, n % 7, -1], "by_return": n % 11 - 5, "sample": n % (len(rows) + 1)}.get(
            kind, n
        )
        views = [getattr(view, kind)(argument) for view in views]
        if kind == "sample":
            assert len(np.unique(views[0].row[:])) == argument and np.isin(views[0].row[:], rows).all()
            rows = views[0].row[:]
        elif kind in ("last", "first"):
            rows = rows[:n] if kind == "first" else rows[max(0, len(rows) - n) :]
        else:
            chosen = np.arange(len(returns))[argument] if kind == "episodes" else np.flatnonzero(returns >= argument)
            rows = rows[np.isin(episode[rows], chosen)]
    for view in views:
        np.testing.assert_array_equal(view.row[:], rows)
        np.testing.assert_array_equal(view.reward[:], expected["reward"][rows])
        np.testing.assert_array_equal(view.has_next[:], expected["has_next"][rows] & np.isin(rows + 1, rows))
    np.testing.assert_array_equal(views[1].dataset.states(slice(20)), expected["state"][rows[:20]])


def test_top_takes_the_best_whole_episodes(small, expected):
    returns = np.bincount(expected["episode"], expected["reward"])
    chosen = np.unique(small.dataset("pong").by_return(top=0.25).episode[:])
    np.testing.assert_array_equal(np.sort(returns[chosen]), np.sort(returns)[-6:])


def test_a_sample_of_episodes_has_the_size_asked_for(small):
    view = small.dataset("pong").sample_episodes(1000, seed=1)
    lengths = np.bincount(view.episode[:], minlength=24)
    assert len(view) == 1000
    assert np.count_nonzero((lengths > 0) & (lengths < view.episode_table.length)) <= 1


@given(length=st.integers(1, 3000), seed=st.integers(0, 2**40))
def test_the_shuffle_is_a_permutation(length, seed):
    np.testing.assert_array_equal(np.sort(permuted(np.arange(length), length, seed)), np.arange(length))


def test_the_shuffle_is_uniform():
    firsts = np.bincount([permuted(np.arange(1), 10, seed)[0] for seed in range(3000)], minlength=10)
    assert ((firsts - 300) ** 2 / 300).sum() < 27.9  # chi-square, 9 degrees, 0.1%
    assert abs(np.corrcoef(np.arange(10_000), permuted(np.arange(10_000), 50_000_000, 0))[0, 1]) < 0.04


def test_a_saved_selection_is_the_same_states_under_any_encoder(small, tmp_path):
    phistore.materialize("pong", encoder=lambda s: flat(s) ** 2, name="other", features=8, store=small)
    phistore.select("pong:flat", name="demos", last=1000, sample=100, seed=5, store=small)
    rows = small.dataset("pong").last(1000).sample(100, 5).row[:]
    for source in (small.dataset("pong"), small.features("pong:flat"), small.features("pong:other")):
        np.testing.assert_array_equal(source.select("demos").row[:], rows)
    assert phistore.bc("pong:other", name="clone", selection="demos", store=small)["config"]["demos"] == 100
    assert "demos@1" in phistore.show("clone", store=small)["parents"]
    phistore.convert(
        [{"observations": np.eye(3), "actions": [0, 1, 0], "rewards": [0] * 3, "terminated": True}],
        name="b",
        store=small,
    )
    with pytest.raises(phistore.PhistoreError, match="another dataset"):
        small.dataset("b").select("demos")
