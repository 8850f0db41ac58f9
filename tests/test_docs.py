"""Every `python` and `console` block under docs/ runs, page by page, in a folder that has the data they speak of."""

import re
import shlex
import shutil

import numpy as np
import pytest

import phistore
from phistore.cli.parser import parse
from phistore.cli.render import render
from tests.conftest import DATA, ROOT, flat
from tests.writers import play, unplugged_example, write_dopamine, write_records

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    for seed, place in enumerate(["Pong/1", "Pong/2", "Breakout/1"]):
        episodes = play([70] * 8, seed, shape=(84, 84), actions=4)
        for episode in episodes:
            episode.frames[:, 8:] = 0
        write_dopamine(folder / "dqn" / place / "replay_logs", episodes, 200)
    write_dopamine(folder / "my-run/checkpoints", episodes, 400, {300, 560})
    write_records(folder / "rlu/Asterix/run_1-00000-of-00100", [unplugged_example(episodes[0], "episodes", True)])
    shutil.copy(DATA / "breakout.npz", folder)
    store = folder / "phistore-data"
    phistore.convert(folder / "dqn/Pong/1", store=store)
    phistore.materialize("pong", encoder=lambda states: flat(states[:, :8]), name="fourier", store=store)
    np.save(folder / "vectors.npy", np.random.default_rng(0).normal(size=(560, 5)))
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(world, tmp_path, monkeypatch, page):
    monkeypatch.chdir(shutil.copytree(world, tmp_path / "world"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    scope = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), scope)
            continue
        for line in re.findall(r"^\$ phistore (.*)", code, re.MULTILINE):
            name, arguments, _ = parse(shlex.split(line, comments=True))
            assert render(name, getattr(phistore, name)(**arguments))
    assert phistore.verify("pong")["ok"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_other_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text()
    for line in re.findall(
        r"^(?:uv run )?phistore ([a-z].*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.S)), re.M
    ):
        assert parse(shlex.split(line, comments=True))
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()] == []
