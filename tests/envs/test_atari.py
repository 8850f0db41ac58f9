import zlib
from dataclasses import replace

import ale_py
import numpy as np
import pytest
from PIL import Image

import phistore
from phistore import PhistoreError
from phistore.envs.atari import AtariPool, find_rom
from phistore.envs.games import game_named
from phistore.envs.recording import Recording
from phistore.featurestore.table import Table
from phistore.models.agent import Featurizer
from tests.conftest import DATA

RECORDING = dict(np.load(DATA / "breakout.npz"))


@pytest.fixture(scope="module")
def breakout(tmp_path_factory):
    store = phistore.Store(tmp_path_factory.mktemp("breakout"))
    phistore.convert(DATA / "breakout.npz", store=store)
    phistore.train("breakout", name="f", steps=3, xla=False, precision="float32", store=store)
    phistore.materialize("breakout", encoder="f", store=store)
    phistore.bc("breakout:f", name="clone", demos=200, store=store)
    return store


def test_a_recording_converts_to_its_recorded_frames_and_scores(breakout):
    dataset = breakout.dataset("breakout")
    np.testing.assert_array_equal(dataset.action[:], RECORDING["action"])
    for number, (crc, score) in enumerate(zip(RECORDING["frames_crc32"], RECORDING["score"], strict=True)):
        episode = dataset.episodes(number)
        assert (zlib.crc32(episode.frames(slice(None))), episode.reward[:].sum()) == (crc, score)


def test_a_recording_that_the_emulator_does_not_reproduce_is_refused(tmp_path, store):
    np.savez(tmp_path / "breakout.npz", **{**RECORDING, "action": np.roll(RECORDING["action"], 1)})
    with pytest.raises(PhistoreError, match="does not give its recorded frames"):
        phistore.convert(tmp_path / "breakout.npz", store=store)


def test_the_evaluation_environment_gives_the_datasets_stacks_and_phi(breakout, tmp_path):
    """Play without stickiness, record that, and let `convert` play it again through its own, separate emulation."""
    spec = breakout.dataset("breakout").spec
    environment = replace(spec.environment, protocol={**spec.environment.protocol, "sticky": 0.0})
    pool = AtariPool(replace(spec, environment=environment), 1, find_rom(environment, None)[0])
    pool.reset(np.array([0]), np.array([0]))
    rng, stacks, actions, rewards, over = np.random.default_rng(0), [], [], [], [False]
    while not over[0]:
        stacks.append(pool.stacks[0].copy())
        actions.append(rng.integers(4))
        reward, over = pool.step(np.array([0]), np.array(actions[-1:]))
        rewards.append(reward[0])
    stacks = np.array(stacks)
    crc = zlib.crc32(np.ascontiguousarray(stacks[:, -1]))
    recording = Recording(*map(np.array, (actions, [0] * len(actions), [len(actions)], [0], [True], [False], [crc])))
    np.savez(tmp_path / "breakout.npz", **vars(recording))
    phistore.convert(tmp_path / "breakout.npz", name="played", store=breakout)
    phistore.materialize("played", encoder="f", store=breakout)
    table = breakout.features("played:f")
    np.testing.assert_array_equal(table.dataset.states(slice(None)), stacks.transpose(0, 2, 3, 1))
    assert table.reward[:].tolist() == rewards and sum(rewards) > 0
    featurizer = phistore.Agent(breakout.artifact("clone")).featurizer
    fresh = np.concatenate([featurizer.phi(stacks[i : i + 10]) for i in range(0, len(stacks), 10)])
    np.testing.assert_allclose(fresh, table.phi[:], atol=0.005)
    assert np.abs(fresh[1:] - table.phi[:-1]).max() > 0.5  # a step out of line would show


def test_evaluation_is_seeded_and_sticky(breakout, tmp_path):
    result = phistore.evaluate("clone", episodes=12, epsilon=0.3, gif=tmp_path / "play.gif", store=breakout)
    again = phistore.evaluate("clone", episodes=12, epsilon=0.3, store=breakout)
    assert (again["scores"], again["lengths"]) == (result["scores"], result["lengths"])
    assert result["protocol"]["unstick"]
    margin = 2.201 * np.std(result["scores"], ddof=1) / 12**0.5
    assert result["ci95"] == pytest.approx([result["mean"] - margin, result["mean"] + margin], abs=1e-3)
    assert Image.open(tmp_path / "play.gif").n_frames > result["lengths"][0] / 2

    spec = breakout.dataset("breakout").spec
    pool = AtariPool(spec, 2, find_rom(spec.environment, None)[0])
    pool.reset(np.arange(2), np.arange(2))
    for step in range(40):
        pool.step(np.arange(2), np.full(2, 2 + step % 2))
    assert (pool.stacks[0] != pool.stacks[1]).any()


def test_scores_are_not_clipped():
    spec = game_named("Qbert").spec(legacy_rom=True)
    pool, rng = AtariPool(spec, 1, find_rom(spec.environment, None)[0]), np.random.default_rng(0)
    pool.reset(np.array([0]), np.array([0]))
    assert max(pool.step(np.array([0]), rng.integers(6, size=1))[0][0] for _ in range(600)) >= 25


def test_verify_encodes_again_and_notices_another_encoder(breakout, monkeypatch):
    assert phistore.verify("breakout:f", store=breakout)["reencoded"]["breakout@1:f@1"] < 0.002
    phistore.train("breakout", name="other", steps=0, seed=1, xla=False, precision="float32", store=breakout)
    assert Featurizer(breakout.artifact("other")).difference(Table(breakout.artifact("breakout:f"))) > 1
    monkeypatch.setattr(Featurizer, "difference", lambda *_: 1.0)
    with pytest.raises(PhistoreError, match="from what its encoder gives now"):
        phistore.verify("breakout:f", store=breakout)


def test_a_changed_rom_is_refused_until_it_is_given_or_accepted(tmp_path):
    environment = game_named("Amidar").spec(legacy_rom=True).environment
    for asked in (None, str(ale_py.roms.get_rom_path("amidar"))):
        with pytest.raises(PhistoreError, match="--rom PATH"):
            find_rom(environment, asked)
    assert find_rom(environment, "installed")[1] is False
    copy = tmp_path / "my pong.bin"
    copy.write_bytes(ale_py.roms.get_rom_path("pong").read_bytes())
    assert find_rom(game_named("Pong").spec(legacy_rom=True).environment, str(copy)) == (copy, True)


def test_the_table_of_games_matches_ale_py():
    import hashlib

    from phistore.envs.games import _games

    games = set(_games().values())
    assert all(
        hashlib.md5(ale_py.roms.get_rom_path(game.rom).read_bytes()).hexdigest() == game.ale_py_md5 for game in games
    )
    logged = [game for game in games if game.dqn_replay_md5]
    assert (len(logged), sum(game.dqn_replay_md5 != game.ale_py_md5 for game in logged)) == (60, 29)


@pytest.mark.parametrize(
    "spelling", ["ms_pacman", "Ms. Pac-Man", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v0", "MSPACMAN"]
)
def test_any_spelling_of_a_game(spelling):
    assert game_named(spelling).name == "MsPacman"


def test_a_misspelt_game_gets_a_suggestion():
    with pytest.raises(PhistoreError, match="Did you mean Breakout"):
        game_named("brekout")
