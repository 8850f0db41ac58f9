from dataclasses import replace

import numpy as np
import pytest

import phistore
from phistore.models import losses
from phistore.models.objective import Objective
from phistore.models.policy import Policy
from phistore.spec import Spec


def by_action(layer, z, action, outputs):
    first, first_bias, kernel, bias = layer.get_weights()
    return (np.maximum(0, z @ first + first_bias) @ kernel + bias).reshape(len(z), -1, outputs)[
        np.arange(len(z)), action
    ]


@pytest.mark.parametrize("name", ["deepmdp", "dbc"])
def test_the_latent_losses_equal_their_formulas(name):
    rng = np.random.default_rng(0)
    model = Objective(Spec((5,), "float32", 1, 3), replace(phistore.RECIPES[name], embedding=4), seed=0)
    frames, ones = rng.normal(0, 9, (2, 4, 5)).astype("float32"), np.ones((2, 3), "float32")
    a, r = rng.integers(0, 3, 6, np.int32), rng.normal(size=6).astype("float32")
    model({"frames": frames, "action": a.reshape(2, 3), "reward": r.reshape(2, 3), "real": ones, "has_next": ones})
    total = float(sum(model.losses))

    f = np.array(model.f(frames), float)
    z, after = f[:, :-1].reshape(6, 4), f[:, 1:].reshape(6, 4)
    mean, log_variance = np.split(by_action(model.latent_model.transition, z, a, 8), 2, axis=1)
    sigma = np.exp(log_variance.clip(-4, 15) / 2)
    literal = np.mean(np.sum((after - mean) ** 2 / (2 * sigma**2) + np.log(sigma), axis=1))
    literal += np.mean((r - by_action(model.latent_model.reward, mean if name == "dbc" else z, a, 1)[:, 0]) ** 2)
    for i, j in zip(range(6), [3, 4, 5, 0, 1, 2], strict=True) if name == "dbc" else ():
        w2 = np.sqrt(np.sum((mean[i] - mean[j]) ** 2) + np.sum((sigma[i] - sigma[j]) ** 2))
        literal += 0.5 * (np.abs(z[i] - z[j]).sum() - abs(r[i] - r[j]) - 0.99 * w2) ** 2 / 6
    assert total == pytest.approx(literal, rel=1e-4)


def test_no_gradient_passes_through_the_bisimulation_target():
    from phistore.models.backend import tensorflow

    tf = tensorflow()
    z, mean = tf.Variable([[0.0], [3.0]]), tf.Variable([[0.0], [2.0]])
    with tf.GradientTape() as tape:
        loss = losses.bisimulation(z, tf.constant([0.0, 1.0]), mean, tf.ones((2, 1)), tf.ones(2), 0.5)
    by_z, by_mean = tape.gradient(loss, [z, mean])
    assert (float(loss), by_z.numpy().tolist(), by_mean) == (1.0, [[-2.0], [2.0]], None)


def test_the_hidden_layer_policy_learns_what_a_linear_one_on_f_cannot(store):
    states = np.random.default_rng(0).normal(size=(3000, 2))
    action = (states[:, 0] * states[:, 1] > 0) * 1
    phistore.convert(
        [{"observations": states, "actions": action, "rewards": action, "terminated": True}], name="d", store=store
    )
    phistore.materialize("d", vectors=states, name="v", features=2, store=store)
    phistore.bc("d:v", name="clone", policy="mlp", store=store)
    policy, table = Policy.load(store.artifact("clone")), store.features("d:v")
    assert np.mean(policy.scores(policy.inputs(table.embedding[:], table.projection)).argmax(1) == action) > 0.95
