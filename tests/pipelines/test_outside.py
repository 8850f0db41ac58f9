import numpy as np
import pytest

import phistore
from phistore import PhistoreError
from tests.conftest import flat


def test_the_embedding_is_the_callables_output_standardised(small, expected):
    table, outputs = small.features("pong:flat"), flat(expected["state"])
    np.testing.assert_allclose(table.embedding[:], (outputs - outputs.mean(0)) / outputs.std(0), atol=2e-3)


def test_ready_vectors_give_the_same_table_as_the_callable(small, expected, tmp_path):
    np.save(tmp_path / "vectors.npy", flat(expected["state"]))
    made = phistore.materialize("pong", vectors=tmp_path / "vectors.npy", name="ready", features=64, store=small)
    assert made["id"] == small.features("pong:flat").artifact.id
    with pytest.raises(PhistoreError, match="a row a step"):
        phistore.materialize("pong", vectors=flat(expected["state"])[1:], name="short", store=small)


def test_weights_that_differ_on_one_state_never_reuse_old_vectors(small, expected):
    def changed(states):
        return flat(states) + (states == expected["state"][777]).all(axis=(1, 2, 3))[:, None]

    old = small.features("pong:flat")
    assert phistore.materialize("pong", encoder=flat, name="flat", features=64, store=small)["ref"] == "pong@1:flat@1"
    assert (
        phistore.materialize("pong", encoder=changed, name="flat", features=64, store=small)["ref"] == "pong@1:flat@2"
    )
    assert (small.features("pong:flat").embedding[777] > old.embedding[777] + 1).all()
    np.testing.assert_array_equal(small.features("pong:flat@1").phi[:9], old.phi[:9])


@pytest.mark.parametrize(
    ("encoder", "message"),
    [(lambda s: 1 / 0, "ZeroDivisionError"), (lambda s: s, "gave shape"), (lambda s: flat(s) * np.nan, "NaN")],
)
def test_a_bad_callable_fails_before_the_job_starts(small, encoder, message):
    before = phistore.list(store=small)
    with pytest.raises(PhistoreError, match=message):
        phistore.materialize("pong", encoder=encoder, name="bad", store=small)
    assert phistore.list(store=small) == before


def test_an_interrupted_pass_encodes_only_what_is_left(small):
    seen, rows = [], len(small.dataset("pong"))

    def counting(states, limit=10**9):
        seen.append(len(states))
        if sum(seen) > limit:
            raise KeyboardInterrupt
        return flat(states)

    with pytest.raises(KeyboardInterrupt):
        phistore.materialize("pong", encoder=lambda s: counting(s, rows + 2100), name="own", features=64, store=small)
    seen.clear()
    made = phistore.materialize("pong", encoder=counting, name="own", features=64, store=small)
    assert sum(seen) == rows + (rows - 2048)  # the sample, then all but two shards
    assert made["id"] == small.features("pong:flat").artifact.id


def test_evaluating_needs_the_very_encoder_that_made_the_table(store):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(400, 4)).astype(np.float32) * 0.1
    episode = {
        "observations": states,
        "actions": (states[:, 2] + states[:, 3] > 0) * 1,
        "rewards": np.ones(400),
        "truncated": True,
    }
    phistore.convert([episode], name="pole", env="CartPole-v1", store=store)
    phistore.materialize("pole", encoder=np.tanh, name="own", features=128, store=store)
    phistore.bc("pole:own", name="clone", store=store)
    assert phistore.evaluate("clone", episodes=2, encoder=np.tanh, store=store)["mean"] > 100
    with pytest.raises(PhistoreError, match="pass that callable"):
        phistore.evaluate("clone", store=store)
    with pytest.raises(PhistoreError, match="weights changed"):
        phistore.evaluate("clone", encoder=np.cos, store=store)
