import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import phistore
from tests.writers import play, truth, write_dopamine

ROOT = Path(__file__).parent.parent
DATA = Path(__file__).parent / "data"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


def command(*arguments):
    return [sys.executable, "-m", "phistore", *map(str, arguments)]


def own_environment(folder, *extras):
    """The Python of a locked environment that has only these extras."""
    settings = {"UV_PROJECT_ENVIRONMENT": str(folder), "UV_COMPILE_BYTECODE": "0", "VIRTUAL_ENV": str(folder)}
    arguments = ["uv", "sync", "--quiet", "--locked", "--no-dev", *(f"--extra={extra}" for extra in extras)]
    subprocess.run([*arguments, "--python", sys.executable], cwd=ROOT, env=os.environ | settings, check=True)
    return folder / "bin/python"


def without_network():
    """What to put before a command, so that it has only a loopback of its own."""
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, ROOT / "tests/loopback.py"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this system does not let a test make a network namespace")
    return prefix


def flat(states):
    """An encoder with no weights, for tests that need a table and not TensorFlow."""
    return states.reshape(len(states), -1)[:, -12:] / 255


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        uv_cache = subprocess.run(["uv", "cache", "dir"], capture_output=True, text=True, check=True).stdout.strip()
        patch.setenv("UV_CACHE_DIR", uv_cache)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PHISTORE_HOME", raising=False)
        patch.delenv("PHISTORE_CACHE", raising=False)
        yield


@pytest.fixture
def store(tmp_path):
    return phistore.Store(tmp_path / "store")


@pytest.fixture(scope="session")
def _small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    episodes = play(np.random.default_rng(1).integers(1, 300, 24))
    expected = truth(episodes, write_dopamine(folder / "Pong/1/replay_logs", episodes, 1000))
    phistore.convert(folder / "Pong", store=folder / "store")
    phistore.materialize("pong", encoder=flat, name="flat", features=64, store=folder / "store")
    return folder / "store", expected


@pytest.fixture
def small(_small, tmp_path):
    """A store of this test's own, with the dataset `pong` and the table `pong:flat`."""
    return phistore.Store(shutil.copytree(_small[0], tmp_path / "small"))


@pytest.fixture
def expected(_small):
    return _small[1]
