from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import phistore
from phistore.featurestore.fourier import draw
from phistore.models import losses
from phistore.models.networks import Embedder
from phistore.models.objective import Objective
from phistore.models.scaling import Scaling
from phistore.spec import Spec


def test_the_contrastive_loss_of_two_points_by_hand():
    # Under action 0 the candidates are at 0 and 2, and under action 1 at 1 and 1.
    f, g = np.float32([[0], [1]]), np.float32([[[0], [1]], [[2], [1]]])
    loss = losses.contrastive(f, g, np.eye(2, dtype="float32"), np.ones(2, "float32"))
    assert float(loss) == pytest.approx((np.log(1 + np.exp(-2)) + np.log(2)) / 2)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_the_whole_loss_equals_a_literal_numpy_version(name):
    rng, spec = np.random.default_rng(0), Spec((40, 40), "uint8", 4, 3)
    recipe = replace(phistore.RECIPES[name], embedding=8, features=32)
    model = Objective(spec, recipe, seed=5)
    model.set_input_scaling(Scaling(np.full((40, 40), 100.0), np.full((40, 40), 0.05)))
    model.reward_head.assign(head := rng.normal(0, 0.1, (3, 32)))
    batch = {
        "frames": rng.integers(0, 256, (2, 8, 40, 40), np.uint8),
        "action": rng.integers(0, 3, (2, 4), np.int32),
        "reward": rng.normal(size=(2, 4)).astype("float32"),
        "real": np.float32([[1, 1, 1, 1], [1, 1, 1, 0]]),
        "has_next": np.float32([[1, 1, 1, 1], [1, 1, 0, 0]]),
    }
    terms = model(batch, training=True)

    steps = [(run, t) for run in range(2) for t in range(4) if batch["real"][run, t]]
    pairs = [step for step in steps if batch["has_next"][step]]
    a, g_trunk = batch["action"], model.g_trunk or model.f.trunk
    f = {(r, t): np.array(model.f(batch["frames"][r : r + 1, t : t + 4]), float)[0, 0] for r, t in steps}
    g = {
        (r, t): np.array(model.g_head(g_trunk(batch["frames"][r : r + 1, t + 1 : t + 5])[0]), float).reshape(3, 8)
        for r, t in pairs
    }
    energy = {(i, j): -np.sum((f[i] - g[j][a[i]]) ** 2) / 2 for i in pairs for j in pairs}
    literal = {"contrastive": np.mean([-energy[i, i] + logsumexp([energy[i, j] for j in pairs]) for i in pairs])}
    m = 0.0005 * np.mean([f[i] for i in steps], axis=0)
    q = 0.9995 + 0.0005 * np.mean([f[i] ** 2 for i in steps], axis=0)
    w, b = draw(8, 32, 5)
    phi = {i: np.cos(w @ ((f[i] - m) / np.sqrt(q - m**2)) / np.sqrt(8) + b) for i in steps}
    literal["reward"] = np.mean([(batch["reward"][i] - head[a[i]] @ phi[i]) ** 2 for i in steps])
    total = 100 * literal["contrastive"] + literal["reward"]
    if name != "paper":
        kernel, bias = model.behaviour_head.get_weights()
        literal["behaviour"] = np.mean([-log_softmax(f[i] @ kernel + bias)[a[i]] for i in steps])
        total = 0.1 * literal["contrastive"] + literal["reward"] + literal["behaviour"]
    assert {key: float(value) for key, value in terms.items()} == pytest.approx(literal, rel=1e-4)
    assert float(sum(model.losses)) == pytest.approx(total, rel=1e-4)
    np.testing.assert_allclose(model.f_mean.numpy(), m, rtol=1e-3, atol=1e-8)


def test_sliding_along_time_is_a_convolution_of_the_stack():
    frames = np.random.default_rng(0).normal(size=(1, 5, 40, 40, 1)).astype("float32")
    layer = Embedder(Spec((40, 40), "uint8", 4, 3), phistore.RECIPES["paper"]).trunk.convolutions[0]
    kernel = layer.plain_kernel()[..., 0, :]
    literal = np.maximum(0, np.einsum("thw,thwf->f", frames[0, 1:5, 4:12, 8:16, 0], kernel))
    np.testing.assert_allclose(np.array(layer(frames))[0, 1, 1, 2], literal, atol=1e-5)
