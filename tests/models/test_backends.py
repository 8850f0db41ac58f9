"""Replicas, static shapes, and JAX in an environment that has no TensorFlow."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import phistore
from tests.conftest import own_environment
from tests.writers import play, write_dopamine

REPLICAS = """
from dataclasses import replace
import numpy as np
import phistore
from phistore.models import backend
from phistore.models.objective import Objective
from phistore.models.runs import blank_batch
from phistore.spec import Spec
tf = backend.tensorflow()
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
spec, rng = Spec((5,), "float32", 1, 3), np.random.default_rng(0)
batch = blank_batch(spec, 8, 2)
batch["frames"][:], batch["action"][:] = rng.normal(size=(8, 3, 5)), rng.integers(3, size=(8, 2))
shapes = set()

def gradient(batch, replicas, contrastive):
    recipe = replace(phistore.RECIPES["default"], embedding=4, vector_hidden=(8,), contrastive_weight=contrastive)
    with backend.placement("cpu", replicas):
        model = Objective(spec, recipe, 0)
        model.compile(backend.keras.optimizers.SGD(1.0), jit_compile=False)
        terms = model._offline_terms
        model._offline_terms = lambda part, training: shapes.add(tuple(part["frames"].shape)) or terms(part, training)
        before = np.concatenate([v.numpy().ravel() for v in model.trainable_variables])
        model.fit(backend.feed(lambda: iter([batch] * 3), batch), steps_per_epoch=1, shuffle=False, verbose=0)
    return before - np.concatenate([v.numpy().ravel() for v in model.trainable_variables])

two = gradient(batch, 2, 0.0)
assert np.abs(two).max() > 0.01
np.testing.assert_allclose(two, gradient(batch, 1, 0.0), atol=1e-6)
# Each replica has its own negatives, so with that term two replicas give the mean over the batch's halves.
halves = [gradient({k: v[part] for k, v in batch.items()}, 1, 1.0) for part in (slice(4), slice(4, 8))]
np.testing.assert_allclose(gradient(batch, 2, 1.0), np.mean(halves, 0), atol=1e-6)
assert shapes == {(8, 3, 5), (4, 3, 5)}, shapes
"""


def test_two_replicas_give_the_gradient_of_one_from_static_shapes():
    result = subprocess.run([sys.executable, "-c", REPLICAS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def test_jax_without_tensorflow_gives_the_same_loss_and_phi(tmp_path, store):
    python = own_environment(tmp_path / "env", "jax", "pipelines")
    write_dopamine(tmp_path / "Pong", play([300], shape=(36, 36)), 1000)
    phistore.convert(tmp_path / "Pong", store=store)
    options = {"steps": 3, "embedding": 16, "features": 64, "precision": "float32"}
    ours = phistore.train("pong", name="f", xla=False, store=store, **options)
    script = f"""
import importlib.util, json, phistore
assert not importlib.util.find_spec("tensorflow")
one = phistore.train("pong", name="one", **{options})
from phistore.models import trainer
trainer.find_device = lambda asked: ("cpu", ["cpu"] * 2)
two = phistore.train("pong", name="two", **{options})
for encoder in ("f", "one"):
    phistore.materialize("pong", encoder=encoder)
print(json.dumps([one, two]))
"""
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    settings = os.environ | settings | {"PHISTORE_HOME": str(store.root)}
    result = subprocess.run([python, "-c", script], env=settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    for theirs in json.loads(result.stdout):
        assert theirs["device"]["backend"] == "jax" and theirs["losses"] == pytest.approx(ours["losses"], rel=2e-3)
    # The table was encoded by JAX, and verify encodes it again with TensorFlow.
    assert phistore.verify("pong:f", store=store)["reencoded"]["pong@1:f@1"] < 0.002
    assert np.abs(store.features("pong:one").phi[:] - store.features("pong:f").phi[:]).mean() < 0.02
