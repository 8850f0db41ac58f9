import itertools
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import phistore
from phistore import PhistoreError
from phistore.models.runs import RunSampler
from tests.writers import play, write_dopamine

TINY = {"embedding": 8, "features": 32}


@pytest.mark.parametrize("length", [2, 64])
def test_batches_hold_true_transitions_and_none_of_the_excluded_steps(small, expected, length):
    rows, dataset = len(expected["action"]) - 500, small.dataset("pong")
    recipe = replace(phistore.RECIPES["paper"], runs=512 // length, run_length=length)
    row_of = {state.tobytes(): row for row, state in enumerate(expected["state"])}
    sampler, counts = RunSampler(dataset, range(rows), recipe, 0), np.zeros(len(dataset))
    for batch in itertools.islice(sampler.batches(), 400):
        for run, t in zip(*np.nonzero(batch["real"]), strict=True):
            state, after = (np.stack(list(batch["frames"][run, u : u + 4]), -1).tobytes() for u in (t, t + 1))
            row = row_of[state]
            counts[row] += 1
            assert (batch["action"][run, t], batch["reward"][run, t]) == (
                expected["action"][row],
                expected["reward"][row],
            )
            assert batch["has_next"][run, t] == (expected["has_next"][row] and row + 1 < rows)
            assert row_of.get(after) == (row + 1 if batch["has_next"][run, t] else None)
    assert counts[:rows].min() > 0 and counts[rows:].sum() == 0
    assert counts[:rows][expected["terminated"][:rows]].mean() == pytest.approx(counts[:rows].mean(), rel=0.2)


@pytest.mark.parametrize("start", [1, 6, 70])
def test_batches_resume_at_any_step(small, start):
    dataset = small.dataset("pong")
    sampler = RunSampler(dataset, range(len(dataset)), phistore.RECIPES["default"], 3)
    whole = itertools.islice(sampler.batches(), start, start + 80)
    for one, other in zip(whole, sampler.batches(start), strict=False):
        np.testing.assert_equal(one, other)


def test_recency_favours_late_rows_but_only_in_a_training_log(small, expected):
    dataset, default = small.dataset("pong"), phistore.RECIPES["default"]
    row_of = {state.tobytes(): row for row, state in enumerate(expected["state"])}
    sampler = RunSampler(dataset, range(1000, len(dataset)), replace(default.suited_to(dataset), runs=2000), 0)
    rows = np.array([row_of[np.stack(list(run[:4]), -1).tobytes()] for run in next(sampler.batches())["frames"]])
    assert rows.min() >= 1000
    assert (np.median(rows) - 1000) / (len(dataset) - 1000) == pytest.approx(0.5 ** (1 / 3), abs=0.02)
    phistore.convert(
        [{"observations": [[1]], "actions": [0], "rewards": [0], "terminated": True}], name="b", store=small
    )
    assert default.suited_to(small.dataset("b")).recency == 1
    assert [default.suited_to(small.dataset(name)).optimizer for name in ("pong", "b")] == ["adam", "muon"]


def test_excluded_steps_have_no_effect_on_the_weights(tmp_path, store):
    weights = []
    for seed in (1, 2):
        episodes = play([100, 100])
        episodes[1].frames[50:], episodes[1].action[50:] = play([50], seed)[0].frames, seed
        write_dopamine(tmp_path / f"{seed}/Pong", episodes, 1000)
        phistore.convert(tmp_path / f"{seed}/Pong", name=f"data{seed}", store=store)
        phistore.train(f"data{seed}", name=f"f{seed}", steps=3, exclude_last=50, store=store, **TINY)
        weights.append(
            {name: entry for name, entry in store.artifact(f"f{seed}").files.items() if name.endswith(".npz")}
        )
    assert weights[0] == weights[1] and len(weights[0]) == 3


def test_training_learns_the_dynamics_and_tensorboard_reads_the_log(store):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rng, episodes = np.random.default_rng(0), []
    for _ in range(40):
        actions = rng.integers(0, 2, 60)
        places = (rng.integers(32) + np.r_[0, np.cumsum(2 * actions - 1)]) % 32
        episodes.append(
            {"observations": np.eye(32)[places], "actions": actions, "rewards": places[1:] == 0, "truncated": True}
        )
    phistore.convert(episodes, name="ring", actions=2, store=store)
    made = phistore.train("ring", name="f", steps=205, store=store, **TINY)
    log = EventAccumulator(f"{made['path']}/logs").Reload().Scalars("loss/contrastive")
    assert [event.step for event in log] == [*range(10, 201, 10), 205]
    # Chance is log 256 = 5.5. One candidate in 32 is the right place, so about log 8 = 2.1 is the best there is.
    assert log[0].value > 4 and 1.9 < log[-1].value < 2.6
    assert phistore.train("ring", name="f", steps=205, store=store, **TINY) == made
    phistore.materialize("ring", encoder="f", store=store)
    embedding = store.features("ring:f").embedding[:].astype(float)
    np.testing.assert_allclose(np.c_[embedding.mean(0), embedding.std(0)], [[0, 1]] * 8, atol=2e-3)

    phistore.train("ring", name="f", steps=0, store=store, **TINY)
    assert store.features("ring:f").artifact.ref == "ring@1:f@1"
    assert phistore.materialize("ring", encoder="f", store=store)["ref"] == "ring@1:f@2"
    assert np.abs(store.features("ring:f").embedding[:] - embedding).max() > 1


def test_a_damaged_chunk_stops_training_with_its_name(small):
    path = small.dataset("pong").artifact.folder / "chunks-00001.tfrecord"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(phistore.DamagedError, match="chunks-00001"):
        phistore.train("pong", name="f", recipe="paper", steps=500, store=small, **TINY)


def test_an_absent_device_is_an_error(small):
    script = f"import phistore; phistore.train('pong', name='f', device='gpu', store={str(small.root)!r})"
    result = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert "--device is gpu, but tensorflow finds none" in result.stderr


@pytest.mark.parametrize("options", [{"steps": -1}, {"exclude_last": 10**6}, {"recipe": "best"}, {"features": 10**9}])
def test_bad_options_are_refused(small, options):
    with pytest.raises(PhistoreError, match=f"--{next(iter(options)).replace('_', '-')}"):
        phistore.train("pong", name="f", store=small, **options)


@pytest.mark.parametrize("options", [{"xla": True}, {"precision": "mixed_bfloat16"}], ids=str)
def test_xla_and_mixed_precision_give_the_plain_loss(tmp_path, store, options):
    write_dopamine(tmp_path / "Pong", play([200], shape=(36, 36)), 1000)
    phistore.convert(tmp_path / "Pong", store=store)
    plain = {"xla": False, "precision": "float32", "recipe": replace(phistore.RECIPES["default"], runs=2)}
    made = [
        phistore.train("pong", name=f"f{i}", steps=2, store=store, **TINY, **o)
        for i, o in enumerate([plain, plain | options])
    ]
    assert made[1]["device"].items() >= options.items()
    assert made[1]["losses"] == pytest.approx(made[0]["losses"], rel=0.02)


def test_two_replicas_train_on_virtual_devices(small):
    script = f"""
import phistore
from phistore.models import backend, trainer
tf = backend.tensorflow()
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
for replicas in (1, 2):
    trainer.find_device = lambda asked: ("cpu", ["cpu"] * replicas)
    made = phistore.train("pong", name=f"f{{replicas}}", steps=1, embedding=8, features=32, store={str(small.root)!r})
    print(made["losses"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    one, two = map(eval, result.stdout.splitlines())
    assert two["behaviour"] == pytest.approx(one["behaviour"], rel=0.01)
    # Each replica has its own negatives: half as many.
    assert two["contrastive"] == pytest.approx(one["contrastive"] - np.log(2), abs=0.1)


def test_the_quick_muon_gives_keras_own_update():
    from phistore.models.backend import keras
    from phistore.models.optimizers import GramMuon

    rng = np.random.default_rng(0)
    nearly_low_rank = np.float32(
        rng.normal(size=(600, 5)) @ rng.normal(size=(5, 64)) + 1e-3 * rng.normal(size=(600, 64))
    )
    ours, theirs = (
        kind().zeropower_via_newtonschulz5(nearly_low_rank, 5) for kind in (GramMuon, keras.optimizers.Muon)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_whitening_evens_out_the_patches_and_is_folded_into_the_stored_kernel(tmp_path, store):
    from phistore.models.encoder import Network
    from phistore.models.objective import Objective
    from phistore.models.scaling import input_scaling

    episodes = play([600], shape=(36, 36))
    episodes[0].frames[:] = episodes[0].frames // 8 + np.arange(600)[:, None, None] // 3  # mostly one slow direction
    write_dopamine(tmp_path / "Pong", episodes, 1000)
    phistore.convert(tmp_path / "Pong", store=store)
    dataset, recipe = store.dataset("pong"), replace(phistore.RECIPES["default"], **TINY)
    scaling, stacks = (
        input_scaling(dataset.spec, RunSampler(dataset, range(600), recipe, 0), recipe),
        dataset.stacks(np.arange(3, 600)),
    )
    patches = ((stacks - scaling.mean) * scaling.scale)[:, :, 8:16, 4:12].reshape(len(stacks), -1)
    before, after = (np.linalg.eigvalsh(np.cov(values.T)) for values in (patches, patches @ scaling.whitener))
    assert before[-1] / before.sum() > 0.9 and after[-1] / after.sum() < 0.05
    model = Objective(dataset.spec, recipe, 0)
    model.set_input_scaling(scaling)
    stored = model.stored_weights()[0]
    assert [*stored.values()][2].shape == (4, 8, 8, 1, 16)
    network = Network(dataset.spec, recipe, stored)
    for some in (stacks[:9], stacks[5:6]):
        np.testing.assert_allclose(network.stacks(some), model.f(some)[:, 0], atol=1e-4, strict=True)
