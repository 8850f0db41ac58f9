import os
import re
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

import phistore
from phistore import PhistoreError
from phistore.pipelines.sources import unplugged_records
from tests.writers import assert_holds, example, masked_crc, play, png, truth, unplugged_example, write_records


def episodes_of(lengths, last_reward=0.0):
    episodes = play(lengths, shape=(84, 84))
    for episode in episodes:
        episode.reward[0], episode.reward[-1] = 0, last_reward
    return episodes


def write_shards(folder, episodes, schema, early):
    """One episode a checkpoint."""
    for number, episode in enumerate(episodes):
        name = f"run_1-{number:05d}-of-{len(episodes):05d}"
        if schema == "tfds":
            name = f"rlu_atari_checkpoints_ordered-checkpoint_{number:02d}.tfrecord-00000-of-00001"
        write_records(folder / name, [unplugged_example(episode, schema, early, number)], compress=schema != "tfds")


@pytest.mark.parametrize(
    ("schema", "game", "early", "last_reward", "asked", "reason"),
    [
        ("episodes", "Asterix", True, 0, "auto", "schema"),
        ("ordered", "Pong", True, -1, "auto", "data"),
        ("ordered", "Pong", False, -1, "auto", "data"),
        ("tfds", "Pong_run_1", True, 1, "auto", "data"),
        ("tfds", "Asterix", False, 1, "auto", "data"),
        ("ordered", "Asterix", True, 0, "early", "--rewards"),
        ("ordered", "Asterix", False, 0, "aligned", "--rewards"),
    ],
)
def test_each_reward_lands_on_its_action(tmp_path, store, schema, game, early, last_reward, asked, reason):
    episodes = episodes_of([70, 5, 20], last_reward)
    episodes[1].terminal = False
    write_shards(tmp_path / game, episodes, schema, early)
    (source,) = phistore.convert(tmp_path / game, name="data", rewards=asked, store=store)["sources"]
    assert_holds(store.dataset("data"), truth(episodes))
    assert source["rewards"] == ("early" if early else "aligned")
    assert reason in source["rewards_decided_by"]


@pytest.mark.parametrize("early", [False, True])
def test_where_the_data_cannot_tell_a_flag_is_asked_for(tmp_path, store, early):
    write_shards(tmp_path / "Asterix", episodes_of([30, 30]), "ordered", early)
    with pytest.raises(PhistoreError, match="--rewards early or --rewards aligned"):
        phistore.convert(tmp_path / "Asterix", store=store)
    assert phistore.list(store=store) == []


def test_shuffled_tfds_shards_come_out_in_time_order(tmp_path, store):
    episodes = episodes_of([10, 11, 12, 13], 1)
    for shard, numbers in enumerate([(3, 0), (2, 1)]):
        payloads = [unplugged_example(episodes[n], "tfds", False, n // 2, n) for n in numbers]
        write_records(tmp_path / f"Pong_run_3/1.3.0/rlu_atari-train.tfrecord-0000{shard}-of-00002", payloads, False)
    (source,) = phistore.convert(tmp_path, last=30, store=store)["sources"]
    assert source["run"] == "3"
    assert_holds(store.dataset("pong"), truth(episodes), slice(-30, None))


@pytest.mark.parametrize(
    ("options", "rows"), [({"last": 25}, slice(-25, None)), ({"checkpoints": "1-2"}, slice(20, None))]
)
def test_unneeded_shards_are_not_read(tmp_path, store, options, rows):
    episodes = episodes_of([20, 20, 20], 1)
    write_shards(tmp_path / "Pong", episodes, "ordered", False)
    (tmp_path / "Pong/run_1-00000-of-00003").write_bytes(b"never read")
    phistore.convert(tmp_path / "Pong", store=store, **options)
    assert_holds(store.dataset("pong"), truth(episodes), rows)


def test_a_glob_under_brackets_skips_unfinished_downloads_and_reports_absent_shards(tmp_path, store):
    folder, episodes = tmp_path / "runs [2021]/Pong", episodes_of([8, 9, 10])
    write_shards(folder, episodes, "episodes", True)
    (folder / "run_1-00002-of-00003").rename(folder / "run_1-00002-of-00003_.gstmp")
    phistore.convert(folder / "run_1-*", store=store)
    assert_holds(store.dataset("pong"), truth(episodes[:2]))
    assert phistore.convert(folder, dry_run=True, store=store)["missing"] == [str(folder / "run_1-00002-of-00003")]


def test_transition_files_are_refused(tmp_path, store):
    write_records(tmp_path / "Pong/run_1-00000-of-00100", [example({"o_t": [b"x"] * 4, "a_t": [1]})])
    with pytest.raises(PhistoreError, match="transitions, which are not in time order"):
        phistore.convert(tmp_path / "Pong", store=store)


def test_a_cut_file_and_an_absurd_length_are_named(tmp_path, store):
    write_shards(tmp_path / "Pong", episodes_of([9]), "episodes", True)
    path = tmp_path / "Pong/run_1-00000-of-00001"
    os.truncate(path, path.stat().st_size - 3)
    with pytest.raises(PhistoreError, match=re.escape(f"{path} is cut short")):
        phistore.convert(path, store=store)
    length = struct.pack("<Q", 2**60)
    path.write_bytes(length + masked_crc(length))
    with pytest.raises(PhistoreError, match="the limit is"):
        phistore.convert(path, store=store)


@pytest.mark.skipif("PHISTORE_RL_UNPLUGGED" not in os.environ, reason="needs the Asterix file; see docs/development.md")
def test_the_emulator_confirms_every_frame_and_reward_of_the_real_file(store):
    import ale_py
    import cv2

    folder = Path(os.environ["PHISTORE_RL_UNPLUGGED"])
    assert phistore.convert(folder / "run_1-00000-of-00001", game="Asterix", store=store)["steps"] == 1693
    for number, held in enumerate([2, 0]):
        episode = store.dataset("asterix").episodes(number)
        console = ale_py.ALEInterface()
        console.setFloat("repeat_action_probability", 0.0)
        console.loadROM(str(ale_py.roms.get_rom_path("asterix")))
        console.reset_game()
        buttons, screens, frames, rewards = console.getMinimalActionSet(), [console.getScreenGrayscale()], [], []
        delays = np.r_[np.load(folder / f"sticky_delays_record{number}.npy"), 0]
        for action, delay in zip(episode.action[:], delays, strict=True):
            frames.append(cv2.resize(np.max(screens[-2:], axis=0), (84, 84), interpolation=cv2.INTER_AREA))
            rewards.append(0)
            for tick in range(4):
                held = held if tick < delay else action
                rewards[-1] += console.act(buttons[held])
                screens = [screens[-1], console.getScreenGrayscale()]
        np.testing.assert_array_equal(episode.frames(slice(None)), frames)
        np.testing.assert_array_equal(episode.reward[:], np.sign(rewards))
        assert episode.reward[:].sum() == (66, 29)[number]


@pytest.mark.parametrize("damage", [None, "another writer", "flip", "short"])
def test_pngs_as_the_real_files_have_them_decode_as_any_other(damage):
    frames = np.random.default_rng(0).integers(0, 256, (5, 84, 84), np.uint8) // 64 * 85
    pngs = [cv2.imencode(".png", frame)[1].tobytes() for frame in frames]
    assert unplugged_records._sub_filtered_lines(pngs) is not None
    if damage in ("flip", "short"):
        pngs[2] = pngs[2][:99] + (bytes([pngs[2][99] ^ 1]) if damage == "flip" else b"") + pngs[2][100:]
        with pytest.raises(ValueError, match="not an 84x84 grey PNG"):
            unplugged_records.decode_frames(pngs)
    else:
        pngs[2] = png(frames[2]) if damage else pngs[2]
        np.testing.assert_array_equal(unplugged_records.decode_frames(pngs), frames)
