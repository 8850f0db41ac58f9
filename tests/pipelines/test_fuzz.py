"""Mutated inputs must convert or be refused, and never crash. PHISTORE_FUZZ_ROUNDS sets how many are tried."""

import contextlib
import gzip
import io
import os
import random
import shutil
import zipfile

import pytest

import phistore
from phistore.featurestore import records
from phistore.featurestore.chunks import Chunk
from phistore.featurestore.files import read_json
from phistore.pipelines import beam
from phistore.pipelines.tasks import in_this_thread
from tests.conftest import DATA
from tests.writers import play, unplugged_example, write_dopamine, write_records

ROUNDS = int(os.environ.get("PHISTORE_FUZZ_ROUNDS", 150))
TOKENS = [b"-1", b"9" * 20, b"(", b"'", b"<f8", b"|b1", b"O", b"True", b"\xff" * 8, b"\0" * 8, b"\x01", b"(), "]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        where = rng.randrange(1 + min(len(data), rng.choice([128, len(data)])))
        where = len(data) - where if rng.random() < 0.3 else where
        token = rng.choice([*TOKENS, b"", *[rng.randbytes(1)] * 8])
        data[where : where + rng.choice([len(token)] * 4 + [0, 1, 10**6])] = token
    return bytes(data)


def attempts(path, mutated, source, tmp_path):
    """The mutation is under the checksums, where it reaches the parser. Returns how many inputs were refused."""
    refused = 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        target = path(rng)
        good = target.read_bytes()
        mutated(target, rng)
        try:
            made = phistore.convert(source, store=tmp_path / "store", last=rng.choice([None, 20]))
            dataset = phistore.Store(tmp_path / "store").dataset(made["ref"])
            assert len(dataset.states(slice(None))) == made["steps"]
        except phistore.PhistoreError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}, {target.name}") from error
        target.write_bytes(good)
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
    return refused


@pytest.fixture(autouse=True)
def _no_beam(monkeypatch):
    monkeypatch.setattr(beam.Beam, "__call__", lambda _, worker, tasks: in_this_thread(worker, tasks))


@pytest.mark.parametrize("saves", [None, {20, 45, 70}], ids=["logger", "ordinary"])
def test_checkpoints(tmp_path, saves):
    write_dopamine(tmp_path / "Pong", play([30, 9, 31], shape=(2, 2)), 32, saves)
    files = sorted((tmp_path / "Pong").iterdir())

    def mutated(path, rng):
        path.write_bytes(gzip.compress(mutate(gzip.decompress(path.read_bytes()), rng)))

    assert 0 < attempts(lambda rng: rng.choice(files), mutated, tmp_path / "Pong", tmp_path) < ROUNDS


@pytest.mark.parametrize("schema", ["episodes", "tfds"])
def test_unplugged_records(tmp_path, schema):
    (episode,) = play([3], shape=(84, 84))
    episode.frames[:], episode.reward[-1] = 9, 1
    payload, path = unplugged_example(episode, schema, False), tmp_path / "Pong/run_1-00000-of-00001"
    write_records(path, [payload])
    assert attempts(lambda _: path, lambda path, rng: write_records(path, [mutate(payload, rng)]), path, tmp_path) > 0


def test_recordings(tmp_path):
    from phistore.envs.games import game_named
    from phistore.envs.recording import Recording

    good, refused = (DATA / "breakout.npz").read_bytes(), 0
    with zipfile.ZipFile(io.BytesIO(good)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for seed in range(ROUNDS * 4):
        rng, path = random.Random(seed), tmp_path / "breakout.npz"
        victim = rng.choice([*members, *[None] * 4])
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, mutate(data, rng) if name == victim else data)
        if victim is None:
            path.write_bytes(mutate(good, rng))
        try:
            Recording.load(path, game_named("Breakout"))
        except phistore.PhistoreError:
            refused += 1
    assert refused > ROUNDS


def test_chunks_and_manifests(small, tmp_path):
    dataset = small.dataset("pong")
    with (dataset.artifact.folder / "chunks-00000.tfrecord").open("rb") as file:
        payload = next(records.payloads(file))
    manifest = (dataset.artifact.folder / "manifest.json").read_bytes()
    for seed in range(ROUNDS * 4):
        with contextlib.suppress(records.RecordError):
            chunk = Chunk.decode(mutate(payload, random.Random(seed)), dataset.spec)
            assert len(chunk.frames) == len(chunk.action) + 4
        if (changed := mutate(manifest, random.Random(seed))) != manifest:
            (tmp_path / "manifest.json").write_bytes(changed)
            with pytest.raises(phistore.PhistoreError):
                read_json(tmp_path / "manifest.json")
