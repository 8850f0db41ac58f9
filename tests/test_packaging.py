import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import ROOT, cli

PACKAGES = ("phistore", "featurestore", "models", "pipelines")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy without the links, as a checkout on Windows has."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", *PACKAGES[1:]))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    subprocess.run(["uv", "build", "--wheel", "--quiet"], cwd=folder, check=True)
    return folder, next(folder.glob("dist/*.whl"))


def test_the_wheel_holds_every_file_under_one_top_level_name(wheel):
    folder, path = wheel
    sources = [p.relative_to(folder).as_posix() for name in PACKAGES for p in (folder / name).rglob("*") if p.is_file()]
    packed = {name for name in zipfile.ZipFile(path).namelist() if ".dist-info" not in name}
    assert packed == {f"phistore/{name.removeprefix('phistore/')}" for name in sources}


def test_the_base_install_reads_a_store_without_tensorflow_or_beam(wheel, small, tmp_path):
    python = tmp_path / "base/bin/python"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, tmp_path / "base"], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, wheel[1]], check=True, cwd=tmp_path)
    (tmp_path / "models.py").write_text("raise SystemExit('a file of the user was imported')")
    script = """
import importlib.util, pickle, phistore
assert not any(map(importlib.util.find_spec, ["tensorflow", "keras", "apache_beam", "scipy"]))
phistore.materialize("pong", encoder=lambda s: s[:, 0, 0], name="own", features=16, layout="expanded")
phistore.select("pong", name="demos", top=0.5, sample=40)
view = phistore.Store().features("pong:own").select("demos")
print(next(iter(pickle.loads(pickle.dumps(view.transitions())).batches(8)))["next_phi"].shape)
phistore.export(view, "rows.parquet")
phistore.neighbours(view, 0, picture="near.png")
phistore.gif("pong", "play.gif")
print(phistore.verify()["ok"], len(phistore.list()), phistore.show("pong:own")["layout"])
"""
    options = {"cwd": tmp_path, "env": {"PHISTORE_HOME": str(small.root)}, "capture_output": True, "text": True}
    result = subprocess.run([python, "-c", script], **options)
    assert result.stdout == "(8, 16)\nTrue 6 expanded\n", result.stderr
    result = subprocess.run([python.with_name("phistore"), "train", "pong", "--name", "f"], **options)
    assert result.stderr.count("\n") == 1 and "[train]" in result.stderr


@pytest.mark.slow
def test_the_demos_clone_plainly_beats_random_play(tmp_path):
    result = json.loads(cli("demo", "--json", cwd=tmp_path).stdout)
    scores = {row["policy"]: row for row in result["scores"]}
    assert scores["BC"]["ci95"][0] > scores["random"]["ci95"][1] + 20
    scope = {}
    exec("\n".join(result["python"][:-1]), scope)
    assert eval(result["python"][-1], scope).shape == (256, 8192)
