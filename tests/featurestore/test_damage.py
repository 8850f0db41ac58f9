import contextlib
import re
import shutil

import numpy as np
import pytest

import phistore
from phistore import PhistoreError
from tests.conftest import flat


def everything(root):
    """Each thing that a reader can be served, separately, since one failing must not hide another."""
    store, rows = phistore.Store(root), slice(None)
    names = ("action", "reward", "episode", "terminated", "truncated", "has_next")
    yield lambda: store.dataset("pong").states(rows)
    yield lambda: store.dataset("pong").by_return(0).row[:]
    yield lambda: store.features("pong:flat").phi[:]
    yield lambda: store.features("pong:flat").embedding[:]
    yield lambda: store.features("pong:flat").projection.w
    yield lambda: store.features("pong:flat").select("demos").row[:]
    for source in (lambda: store.dataset("pong"), lambda: store.features("pong:flat")):
        yield lambda source=source: np.stack([getattr(source(), name)[:] for name in names])


def test_a_flipped_bit_or_a_cut_in_any_file_is_found_and_never_served(small):
    phistore.materialize("pong", encoder="flat", layout="expanded", store=small)
    phistore.select("pong", name="demos", sample=50, store=small)
    phistore.bc("pong:flat", name="clone", selection="demos", store=small)
    truths, rng = [read() for read in everything(small.root)], np.random.default_rng(0)
    files = [path for path in sorted(small.root.rglob("*")) if path.is_file() and path.stat().st_size]
    assert {path.suffix for path in files} == {".json", ".arrow", ".tfrecord", ".npz"}
    for path in files:
        good = path.read_bytes()
        flips = [
            (int.from_bytes(good) ^ 1 << int(bit)).to_bytes(len(good)) for bit in rng.integers(0, 8 * len(good), 6)
        ]
        zeroed = good[: len(good) // 4] + bytes(len(good) // 2) + good[len(good) // 4 + len(good) // 2 :]
        for bad in [*flips, good[:-1], good[: len(good) // 2], b"", zeroed]:
            path.unlink()
            path.write_bytes(bad)
            with pytest.raises(PhistoreError, match=re.escape(str(path))):
                phistore.verify(store=small)
            for read, truth in zip(everything(small.root), truths, strict=True):
                with contextlib.suppress(PhistoreError):
                    np.testing.assert_array_equal(read(), truth, err_msg=str(path))
        path.write_bytes(good)
    assert phistore.verify(store=small)["ok"]


def test_a_newer_format_is_refused_with_the_remedy(small):
    path = small.dataset("pong").artifact.folder / "manifest.json"
    path.write_text(path.read_text().replace('"format": 1,', '"format": 2,', 1))
    with pytest.raises(PhistoreError, match=r"format version 2.*Upgrade"):
        small.dataset("pong")
    assert [row["status"] for row in phistore.list(store=small)] == ["current", "unreadable", "current"]


def test_a_damaged_artifact_can_be_deleted(small):
    (small.features("pong:flat").artifact.folder / "manifest.json").write_text("{")
    assert phistore.delete("pong:flat", store=small)["deleted"] == ["pong@1:flat@1"]
    (small.root / "names/flat.json").write_text("{")
    phistore.delete("flat", store=small)
    assert phistore.verify(store=small)["artifacts"] == ["pong@1"]


def test_a_removed_artifact_is_rebuilt_under_its_children(small):
    phistore.bc("pong:flat", name="clone", demos=50, store=small)
    shutil.rmtree(small.features("pong:flat").artifact.folder)
    phistore.materialize("pong", encoder=flat, name="flat", features=64, store=small)
    assert "pong@1:flat@1" in phistore.verify("clone", store=small)["artifacts"]


def test_a_missing_shard_is_named(small):
    path = small.features("pong:flat").artifact.folder / "steps-00001.arrow"
    path.unlink()
    assert small.features("pong:flat").phi[0].shape == (64,)
    with pytest.raises(phistore.DamagedError, match=re.escape(f"{path} is damaged: it is missing")):
        small.features("pong:flat").phi[1500]
