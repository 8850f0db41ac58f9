import gzip
import io
import os
import re
import shutil

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import phistore
from phistore import PhistoreError
from phistore.pipelines import beam
from phistore.pipelines.tasks import in_this_thread
from tests.writers import assert_holds, play, save_npy, truth, write_dopamine

LENGTHS = st.lists(st.integers(1, 140), min_size=1, max_size=6)


@pytest.fixture
def no_beam(monkeypatch):
    """The same tasks without Beam's start-up, so that a property test can try hundreds of runs."""
    monkeypatch.setattr(beam.Beam, "__call__", lambda _, worker, tasks: in_this_thread(worker, tasks))


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "dqn/Pong/1/replay_logs"
    episodes = play([130, 70, 200, 64, 65, 1, 190, 110])
    return folder, truth(episodes, write_dopamine(folder, episodes, 200))


def converted(source, store, **options):
    return phistore.Store(store).dataset(phistore.convert(source, store=store, **options)["ref"])


@settings(max_examples=150)
@given(lengths=LENGTHS, capacity=st.integers(8, 200), last=st.none() | st.integers(1, 400))
@example(lengths=[45, 80], capacity=50, last=None)  # the padding jumps the cursor, and the first lap is lost
@example(lengths=[44, 80], capacity=50, last=None)
@example(lengths=[43, 80], capacity=50, last=None)
@example(lengths=[94, 20], capacity=50, last=None)  # the lap before the final file is lost
@example(lengths=[45, 20], capacity=50, last=None)  # the final file is the only one, and has wrapped
@example(lengths=[96], capacity=50, last=None)  # the final file repeats the one before entirely
@example(lengths=[97], capacity=50, last=None)  # it adds the joining row alone
@example(lengths=[46], capacity=50, last=None)
def test_every_logged_step_of_any_run_is_converted_once(tmp_path_factory, no_beam, lengths, capacity, last):
    folder, episodes = tmp_path_factory.mktemp("run"), play(lengths, seed=capacity)
    capacity = max(capacity, sum(lengths) // 12)  # hundreds of files would only make the test slow
    expected = truth(episodes, write_dopamine(folder / "Pong/1/replay_logs", episodes, capacity))
    dataset = converted(folder / "Pong/1", folder / "store", last=last)
    assert_holds(dataset, expected, slice(-last if last else None, None))


@settings(max_examples=60)
@given(lengths=LENGTHS, capacity=st.integers(20, 200), data=st.data())
def test_ordinary_checkpoints_overlap_and_hide_their_time_outs(tmp_path_factory, no_beam, lengths, capacity, data):
    folder, episodes = tmp_path_factory.mktemp("run"), play(lengths)
    capacity = max(capacity, sum(lengths) // 3)
    for episode in episodes[:-1]:
        episode.terminal = data.draw(st.booleans())
    # Short of the capacity, so that checkpoints overlap even where padding comes between them.
    every = data.draw(st.integers(max(1, capacity // 8), capacity // 4))
    saves = {*range(every, sum(lengths), every), sum(lengths)}
    seventh = data.draw(st.sampled_from([None, {3}]))
    logged = write_dopamine(folder / "checkpoints", episodes, capacity, saves, seventh)
    assert_holds(converted(folder / "checkpoints", folder / "store", game="pong"), truth(episodes, logged))


def test_id_and_bytes_depend_on_neither_workers_nor_path(run, tmp_path):
    folder, expected = run
    moved = shutil.copytree(folder, tmp_path / "my [data] $HOME/Pong/1/replay_logs")
    one, three = converted(folder, tmp_path / "a", workers=1), converted(moved, tmp_path / "b", workers=3)
    assert_holds(three, expected)
    assert one.artifact.manifest() == three.artifact.manifest()


def test_id_does_not_depend_on_the_capacity_but_does_on_one_pixel(tmp_path):
    episodes, ids = play([100, 150]), []
    for capacity in (90, 1000, 1001):
        episodes[1].frames[70, 0, 0] ^= capacity == 1001
        write_dopamine(tmp_path / f"{capacity}/Pong", episodes, capacity)
        ids.append(phistore.convert(tmp_path / f"{capacity}", store=tmp_path / "store")["id"])
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("last", [None, 10])
def test_an_episode_of_27000_steps_is_a_time_out(tmp_path, store, last):
    episodes = play([26_999, 27_000], shape=(1, 1))
    write_dopamine(tmp_path / "Pong", episodes, 10_000)
    dataset = converted(tmp_path / "Pong", store, last=last)
    assert np.flatnonzero(dataset.truncated[:]).tolist() == [len(dataset) - 1]
    assert np.flatnonzero(dataset.terminated[:]).tolist() == ([] if last else [26_998])


def test_black_frames_with_no_action_are_not_padding_in_dqn_replay(tmp_path, store):
    episodes = play([150, 100])
    episodes[0].frames[20:23] = episodes[0].action[20:23] = episodes[0].reward[20:23] = 0
    logged = write_dopamine(tmp_path / "Pong", episodes, 100)
    assert_holds(converted(tmp_path / "Pong", store), truth(episodes, logged))


def test_an_episode_belongs_to_the_first_checkpoint_that_has_its_end(run, store):
    ends = np.cumsum(np.array([130, 70, 200, 64, 65, 1, 190, 110]) + 3)
    assert converted(run[0], store).episode_table.checkpoint.tolist() == (ends // 200).tolist()


def test_a_hole_in_the_numbering_is_no_gap(run, store):
    folder, expected = run
    for path in sorted(folder.glob("*.[2-9].gz"), reverse=True):
        path.rename(folder / re.sub(r"\.(\d)\.gz", lambda match: f".{int(match[1]) + 8}.gz", path.name))
    assert_holds(converted(folder, store), expected)


def spoil(folder, pattern):
    for path in folder.glob(pattern):
        path.write_bytes(b"never read")


def test_chosen_checkpoints_are_the_only_ones_read_and_their_cut_starts_are_recorded(tmp_path, store):
    episodes = play([497])
    write_dopamine(tmp_path / "Pong", episodes, 100)
    spoil(tmp_path / "Pong", "*.[0245].gz")
    dataset = converted(tmp_path / "Pong", store, checkpoints="1,3")
    logged = {(0, row - 3) for row in [*range(99, 199), *range(299, 399)]}
    assert_holds(dataset, truth(episodes, logged))
    assert phistore.show("pong", store=store)["rows_without_history"] == [0, 1, 2, 100, 101, 102]


def test_last_reads_only_the_newest_checkpoints(run, store):
    folder, expected = run
    spoil(folder, "*.[0-3].gz")
    assert_holds(converted(folder, store, last=100), expected, slice(-100, None))


def test_fraction_is_seeded_whole_episodes_and_reads_only_their_frames(tmp_path, store):
    episodes = play([40] * 28)
    expected = truth(episodes, write_dopamine(tmp_path / "Pong", episodes, 100))
    first = phistore.convert(tmp_path / "Pong", name="a", fraction=0.1, seed=3, store=store)
    assert (first["steps"], first["episodes"], first["config"]) == (120, 3, {"fraction": 0.1, "seed": 3})
    starts = {frame.tobytes(): row for row, frame in enumerate(expected["state"][..., -1])}
    rows = [starts[frame.tobytes()] for frame in store.dataset("a").frames(slice(None))]
    assert_holds(store.dataset("a"), expected, rows)
    assert phistore.convert(tmp_path / "Pong", name="b", fraction=0.1, seed=4, store=store)["id"] != first["id"]
    unused = set(range(12)) - set(first["sources"][0]["checkpoints"])
    assert len(unused) >= 6
    for number in unused:
        (tmp_path / f"Pong/$store$_observation_ckpt.{number}.gz").unlink()
    assert phistore.convert(tmp_path / "Pong", name="c", fraction=0.1, seed=3, store=store)["id"] == first["id"]


def test_stray_and_half_downloaded_files_change_nothing(run, store):
    folder, expected = run
    for name in ("._add_count_ckpt.0.gz", "$store$_observation_ckpt.9.gz_.gstmp", "add_count_ckpt.1 (1).gz", "a.npz"):
        (folder / name).write_bytes(b"junk")
    shutil.copytree(folder, folder.parent / "checkpoints")
    assert_holds(converted(folder.parents[2], store), expected)


def test_the_seventh_file_is_never_unpickled(tmp_path, store):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    episodes = play([30, 30])
    episodes[0].terminal = False
    logged = write_dopamine(tmp_path / "Pong", episodes, 50, seventh=Trap())
    assert_holds(converted(tmp_path / "Pong", store), truth(episodes, logged))
    assert not (tmp_path / "executed").exists()


def flip(path):
    data = bytearray(path.read_bytes())
    data[-10] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize("array", ["$store$_observation", "$store$_reward", "add_count", "invalid_range"])
@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        flip,
        lambda p: os.truncate(p, p.stat().st_size - 5),
        lambda p: os.truncate(p, 0),
        lambda p: p.write_text("<html>"),
    ],
    ids=["missing", "flipped", "cut", "empty", "html"],
)
def test_a_bad_file_is_named_and_leaves_no_artifact(run, store, array, damage):
    path = run[0] / f"{array}_ckpt.2.gz"
    good = path.read_bytes()
    damage(path)
    with pytest.raises(PhistoreError, match=re.escape(str(path))) as raised:
        phistore.convert(run[0], store=store)
    assert "\n" not in str(raised.value) and "while running" not in str(raised.value)
    assert not store.labels.names()
    path.write_bytes(good)
    assert_holds(converted(run[0], store), run[1])


@pytest.mark.parametrize("shape", [(10**15, 84, 84), (200, 10**6, 10**6), (-1, 6, 6), (200, 0, 6)])
def test_an_absurd_header_is_refused(run, store, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    (run[0] / "$store$_observation_ckpt.1.gz").write_bytes(gzip.compress(header.getvalue()))
    with pytest.raises(PhistoreError, match=r"observation_ckpt\.1\.gz"):
        phistore.convert(run[0], store=store)


def test_a_pickled_array_and_frames_of_another_run_are_refused(run, store, tmp_path):
    write_dopamine(tmp_path / "other", play([400, 400]), 200)
    shutil.copy(tmp_path / "other/$store$_observation_ckpt.1.gz", run[0])
    with pytest.raises(PhistoreError, match="has no padding"):
        phistore.convert(run[0], store=store)
    save_npy(run[0] / "$store$_action_ckpt.4.gz", np.array([{}] * 200))
    with pytest.raises(PhistoreError, match="holds object"):
        phistore.convert(run[0], store=store)


def test_the_wrong_game_is_caught_by_its_actions(run, store):
    with pytest.raises(PhistoreError, match="actions of Breakout are 0 to 3"):
        phistore.convert(run[0], game="breakout", store=store)


def test_a_changed_source_is_converted_again_and_an_unchanged_one_is_not(run, store, capsys):
    first = phistore.convert(run[0], store=store)
    assert phistore.convert(run[0], store=store) == first
    assert "already made" in capsys.readouterr().err
    shutil.rmtree(run[0])
    write_dopamine(run[0], play([300], seed=9), 200)
    assert phistore.convert(run[0], store=store)["ref"] == "pong@2"


def test_many_games_and_runs_in_one_call(tmp_path, store):
    for seed, place in enumerate(["Pong/1", "Pong/2", "MsPacman/1"]):
        write_dopamine(tmp_path / "dqn" / place / "replay_logs", play([50 + seed], seed), 40)
    made = phistore.convert(tmp_path / "dqn", store=store)["datasets"]
    assert {one["name"]: one["steps"] for one in made} == {"mspacman-1": 52, "pong-1": 50, "pong-2": 51}
    phistore.convert(tmp_path / "dqn", game="Pong", name="both", store=store)
    assert_holds(store.dataset("both"), truth(play([50], 0) + play([51], 1)))
    with pytest.raises(PhistoreError, match="both MsPacman and Pong"):
        phistore.convert(tmp_path / "dqn", name="all", store=store)


def test_a_dry_run_predicts_the_real_one_and_writes_nothing(run, store):
    plan = phistore.convert(run[0], dry_run=True, store=store)
    assert not store.root.exists()
    made = phistore.convert(run[0], store=store)
    assert (plan["steps"], plan["missing"]) == (made["steps"], [])
    assert plan["bytes_to_read"] == sum(path.stat().st_size for path in run[0].iterdir())
    assert plan["bytes_to_write"] == pytest.approx(made["bytes"], rel=0.2)
    (run[0] / "$store$_reward_ckpt.1.gz").unlink()
    assert phistore.convert(run[0], dry_run=True, store=store)["missing"] == [str(run[0] / "$store$_reward_ckpt.1.gz")]
