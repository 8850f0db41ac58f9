import os
import shutil

import numpy as np
import pytest

import phistore
from phistore import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.job import job
from tests.conftest import flat
from tests.writers import play, write_dopamine


def refs(store):
    return sorted(row["ref"] for row in phistore.list(store=store))


def test_another_config_adds_a_version_and_the_bare_name_follows_the_last_run(small):
    made = [phistore.bc("pong:flat", name="clone", demos=demos, store=small) for demos in (50, 60, 50)]
    assert [one["ref"] for one in made] == ["clone@1", "clone@2", "clone@1"]
    assert [phistore.show(ref, store=small)["config"]["demos"] for ref in ("clone", "clone@2")] == [50, 60]
    phistore.delete("clone@2", store=small)
    assert phistore.bc("pong:flat", name="clone", demos=70, store=small)["ref"] == "clone@3"


def test_a_name_is_never_reused_for_another_parent_or_kind(small, tmp_path):
    write_dopamine(tmp_path / "Breakout", play([50], actions=4), 100)
    phistore.convert(tmp_path / "Breakout", store=small)
    for attempt in (
        lambda: phistore.convert(tmp_path / "Breakout", name="pong", store=small),
        lambda: phistore.train("breakout", name="flat", store=small),
        lambda: phistore.bc("pong:flat", name="pong", store=small),
    ):
        with pytest.raises(PhistoreError, match="is taken by"):
            attempt()
    with pytest.raises(PhistoreError, match=r"made for Pong .* is Breakout"):
        phistore.materialize("breakout", encoder="flat", store=small)


@pytest.mark.parametrize("name", ["../x", "a/b", "", "a:b", "a@1", ".hidden", "x\n", "é"])
def test_a_name_is_not_a_path(small, name):
    with pytest.raises(PhistoreError, match="cannot be a name"):
        phistore.bc("pong:flat", name=name, store=small)


def test_show_gives_lineage_and_returns_by_checkpoint(small, expected):
    phistore.bc("pong:flat", name="clone", demos=50, store=small)
    table, dataset = (phistore.show(name, store=small) for name in ("pong:flat", "pong"))
    assert (table["parents"], table["children"]) == (["pong@1", "flat@1"], ["clone@1"])
    assert sorted(dataset["children"]) == ["flat@1", "pong@1:flat@1"]
    rows = dataset["checkpoints"]
    assert len(rows) > 2 and sum(row["steps"] for row in rows) == len(expected["reward"])
    assert sum(row["whole_episodes"] * row["mean_clipped_return"] for row in rows) == pytest.approx(
        expected["reward"].sum()
    )


def test_delete_refuses_what_others_need_and_cascade_leaves_nothing(small):
    phistore.bc("pong:flat", name="clone", demos=50, store=small)
    for name in ("pong", "flat", "pong:flat"):
        with pytest.raises(PhistoreError, match=r"needed by .*clone@1"):
            phistore.delete(name, store=small)
    assert len(refs(small)) == 4
    assert len(phistore.delete("pong", cascade=True, store=small)["deleted"]) == 4
    assert not [path for path in small.root.rglob("*") if path.is_file() and path.stat().st_size]


def test_deleting_one_name_keeps_the_files_that_another_shares(small):
    phistore.materialize("pong", encoder=flat, name="twin", features=64, store=small)
    assert small.features("pong:twin").artifact.folder == small.features("pong:flat").artifact.folder
    phistore.delete("flat", cascade=True, store=small)
    assert phistore.verify("pong:twin", store=small)["ok"]


def test_a_moved_store_is_the_same_and_reading_writes_nothing(small, tmp_path):
    phi = small.features("pong:flat").phi[:50]
    moved = phistore.Store(shutil.move(small.root, tmp_path / "else [where]"))
    before = {path: path.stat().st_mtime_ns for path in moved.root.rglob("*")}
    np.testing.assert_array_equal(moved.features("pong:flat").phi[:50], phi)
    assert phistore.verify(store=moved)["ok"] and refs(moved) == ["flat@1", "pong@1", "pong@1:flat@1"]
    assert {path: path.stat().st_mtime_ns for path in moved.root.rglob("*")} == before


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_listing_while_a_job_clears_its_work(small, monkeypatch, depth):
    """The work goes between one look at the disk and the next, at each level of its folders."""
    before, scandir, stat = phistore.list(store=small), os.scandir, os.lstat
    with job(small, "policy", "clone", (small.artifact("pong:flat"),), {}) as this:
        this.begin()
    assert phistore.list(store=small)[-1]["status"] == "unfinished"
    watched = [small.root / "work", this.work.parent, this.work / "job.json"][depth]

    def late(look):
        def call(path, **options):
            if str(path).rstrip("/") == str(watched):
                monkeypatch.undo()
                this.clear()
            return look(path, **options)

        return call

    monkeypatch.setattr(os, "scandir", late(scandir))
    monkeypatch.setattr(os, "lstat", late(stat))
    assert phistore.list(store=small) == before


def test_listing_while_a_version_is_deleted(small, monkeypatch):
    before, opened = phistore.list(store=small), Artifact.open
    phistore.bc("pong:flat", name="clone", demos=50, store=small)

    def late(*arguments):
        monkeypatch.undo()
        phistore.delete("clone", store=small)
        return opened(*arguments)

    monkeypatch.setattr(Artifact, "open", late)
    assert phistore.list(store=small) == before
