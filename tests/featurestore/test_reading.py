import pickle
import resource

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phistore
from phistore.featurestore.fourier import Projection
from phistore.pipelines import materialize
from tests.conftest import flat

KEYS = [
    *(0, -1, np.int32(7), slice(None), slice(5, 2), slice(None, None, -97), slice(1000, 10**9), ..., []),
    *([3000, 2, 2, -5, 1024], np.array([[1, 2], [2000, 4]], np.uint16), np.arange(3)[::-1]),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_rows_are_indexed_as_in_numpy(small, expected, key):
    dataset, table = small.dataset("pong"), small.features("pong:flat")
    np.testing.assert_array_equal(dataset.states(key), expected["state"][key], strict=True)
    np.testing.assert_array_equal(table.embedding[key], table.embedding[:][key], strict=True)
    np.testing.assert_allclose(table.phi[key], table.phi[:][key], atol=1e-5, strict=True)
    for name in ("action", "reward", "episode", "terminated", "truncated", "has_next"):
        for source in (dataset, table):
            np.testing.assert_array_equal(getattr(source, name)[key], expected[name][key])


@pytest.mark.parametrize(
    "key", [np.s_[:9, :5], np.s_[4, 3:9:2], np.s_[[1, 2], [3, 4]], np.s_[:3, ::-1], np.s_[2, 5], np.s_[..., 1]], ids=str
)
def test_columns_are_indexed_as_in_numpy(small, key):
    table = small.features("pong:flat")
    np.testing.assert_allclose(table.phi[key], table.phi[:][key], atol=1e-5, strict=True)


def test_masks_scans_and_prefixes(small):
    table = small.features("pong:flat")
    phi = np.asarray(table.phi)
    np.testing.assert_allclose(table.phi[table.action == 3], phi[table.action[:] == 3], atol=1e-5)
    np.testing.assert_allclose(np.concatenate(list(table.phi.scan(1000))), phi, atol=1e-5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(table.prefix(7).last(5))).phi[:], phi[-5:, :7], atol=1e-5)


@pytest.mark.parametrize("key", [10**6, -(10**6), [0, 10**6], 1.5, np.ones(3, bool), "a"], ids=str)
def test_a_bad_index_is_an_index_error(small, key):
    with pytest.raises(IndexError):
        small.features("pong:flat").phi[key]


def test_phi_is_the_formula_and_both_layouts_serve_it(small):
    compact = small.features("pong:flat")
    w, b = compact.projection.w, compact.projection.b
    formula = np.cos(compact.embedding[:].astype(float) @ w.T / np.sqrt(12) + b)
    np.testing.assert_allclose(compact.phi[:], formula, atol=1e-5)
    made = phistore.materialize("pong", encoder="flat", layout="expanded", store=small)
    expanded = small.features("pong:flat")
    assert (made["id"], made["layout"]) == (compact.artifact.id, "expanded")
    assert 1e-3 < np.abs(expanded.phi[:] - formula).max() <= 1 / 254 + 1e-5
    np.testing.assert_array_equal(expanded.embedding[:], compact.embedding[:])
    assert phistore.materialize("pong", encoder="flat", store=small)["layout"] == "expanded"
    assert phistore.materialize("pong", encoder="flat", layout="compact", store=small)["bytes"] == compact.artifact.size
    assert not list(compact.artifact.folder.glob("phi-*"))


@given(k=st.sampled_from([4, 16, 256]), seed=st.integers(0, 1000))
def test_fourier_features_approximate_the_gaussian_kernel(k, seed):
    rng = np.random.default_rng(seed)
    f = rng.normal(3, 5, (1, k)) + rng.normal(0, 1, (40, k)) * rng.uniform(0, 2, (40, 1))
    projection = Projection.fit([f], 8192, seed)
    x = (f - f.mean(0)) / f.std(0)
    phi = projection.expand(projection.standardise(f))
    kernel = np.exp(-((x[:, None] - x) ** 2).sum(-1) / (2 * k))
    assert np.abs(2 / 8192 * phi @ phi.T - kernel).max() < 0.06
    assert kernel.min() < 0.3


def test_more_shards_than_file_descriptors(small, monkeypatch):
    monkeypatch.setattr(materialize, "_SHARD_BYTES", 2 * 11 * 12)
    phistore.materialize("pong", encoder=lambda s: flat(s)[:, 1:], name="many", features=8, store=small)
    table, limits = small.features("pong:many"), resource.getrlimit(resource.RLIMIT_NOFILE)
    assert len(table.artifact.files) > 250
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        np.testing.assert_array_equal(table.embedding[::-1], small.features("pong:flat").embedding[::-1, 1:])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
