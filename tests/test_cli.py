import inspect
import json
import subprocess
import sys

import pytest

import phistore
from phistore.cli.parser import COMMANDS, parse
from phistore.cli.render import render
from tests.conftest import cli
from tests.writers import play, write_dopamine


def test_the_main_job_prints_one_json_value_a_command_and_no_library_noise(tmp_path):
    write_dopamine(tmp_path / "Pong", play([100, 100]), 90)
    results = {}
    for line in (
        "convert Pong --name pong --workers 2 -- --runner DirectRunner",
        "train pong --name f --steps 2 --embedding 8 --features 64",
        "materialize pong --encoder f --layout expanded",
        "bc pong:f --name clone --demos 50",
        "lcb pong:f --name cautious",
        "list",
        "show pong",
        "verify pong:f",
        "neighbours pong:f 3",
        "delete clone",
    ):
        name, *rest = line.split()
        result = cli(name, "--json", *rest, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert [text for text in result.stderr.splitlines() if not text.startswith(name)] == []
        results[name] = json.loads(result.stdout)
    assert [row["name"] for row in results["list"]] == ["cautious", "clone", "f", "pong", "pong.f.widths", "pong:f"]
    assert (tmp_path / "phistore-data/names/pong.json").exists()
    text = {name: render(name, result) for name, result in results.items()}
    assert "steps 200" in text["convert"] and "mean clipped return" in text["show"] and "pong@1:f@1" in text["list"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["convert", "no such [dir]/" + "x" * 150], "no such [dir]/" + "x" * 150),
        (["convert", "line\nbreak"], r"line\nbreak"),
        (["convert", "."], "holds no DQN Replay"),
        (["convert", "ftp://host/dqn"], "ftp:// URLs"),
        (["convert", "file", "--", "--runner", "DaskRunner"], "--dask_client_address"),
        (["reproduce", "lock", "--variant", "dense"], "takes no --variant"),
        (["export", "pong"], "--reverb HOST:PORT"),
        (["convert", "file", "--game", "Pong"], "file is not a whole RL Unplugged"),
        (["convert", "file"], "--game"),
        (["convert", "file", "--", "--runer", "X"], "--runer"),
        (["convert", "file", "--fraction", "nan"], "--fraction"),
        (["show", "pong"], "has no pong"),
        (["list", "--store", "file"], "file is a file"),
        (["train", "pong"], "--name"),
        (["bc", "t:e", "--name", "x", "--demos", "many"], "many"),
        (["list", "--", "--runner", "X"], "not a Beam job"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(tmp_path, arguments, named):
    (tmp_path / "file").write_text("some text that is not data")
    result = cli(*arguments, cwd=tmp_path)
    assert result.returncode in (1, 2) and result.stdout == ""
    assert result.stderr.count("\n") == 1 and named in result.stderr


def test_help_loads_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "phistore", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in loaded and not loaded & {"numpy", "pyarrow", "tensorflow", "apache_beam"}
    assert all(name in result.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_parameter_has_help(name):
    function = getattr(phistore, name)
    assert [p for p in inspect.signature(function).parameters if f"\n    {p}: " not in inspect.getdoc(function)] == []


def test_flags_become_typed_arguments():
    _, values, as_json = parse(["select", "pong", "--name", "s", "--episodes", "1", "2", "--top", "0.5", "--json"])
    assert (values["episodes"], values["top"], values["sample"], as_json) == ([1, 2], 0.5, None, True)
    assert [parse(["train", "d", "--name", "f", *flag])[1]["xla"] for flag in ([], ["--xla"], ["--no-xla"])] == [
        None,
        True,
        False,
    ]
