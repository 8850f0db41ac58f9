"""Behaviour cloning with one hidden layer on the embedding: the policy of the paper's energy-based variant."""

import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from phistore.models.backend import keras, quiet
from phistore.models.held_out import fitted_count, nll_and_accuracy
from phistore.models.networks import dense, redraw
from phistore.models.policy import Policy
from phistore.progress import bar
from phistore.spec import Array, Json

_HIDDEN, _BATCH = 512, 256
_ROUND, _MAX_ROUNDS, _PATIENCE = 20, 100, 8
"""The held-out likelihood is checked after each round of updates."""


def clone_mlp(
    embedding: Array, action: Array, actions: int, seed: int, rounds: int | None = None
) -> tuple[Policy, Json]:
    """The last fifth chooses the number of rounds, unless it is given; the policy is then fitted on all."""
    x, split = embedding.astype(np.float32), fitted_count(len(action))
    if rounds:
        return next(itertools.islice(_rounds(x, action, actions, seed), rounds - 1, None)), {"updates": rounds * _ROUND}
    tried: list[tuple[float, int, float]] = []
    with bar("bc", 2 * _MAX_ROUNDS, "rounds") as progress:
        for number, policy in enumerate(_rounds(x[:split], action[:split], actions, seed)):
            nll, accuracy = nll_and_accuracy(policy.scores(x[split:]), action[split:])
            tried.append((nll, number, accuracy))
            progress.update()
            if number == min(tried)[1] + _PATIENCE:
                break
        nll, best, accuracy = min(tried)
        policy = next(itertools.islice(_rounds(x, action, actions, seed), best, None))
        progress.update(2 * _MAX_ROUNDS - len(tried))
    return policy, {"updates": (best + 1) * _ROUND, "held_out_nll": nll, "held_out_accuracy": accuracy}


@functools.lru_cache(1)
def _model(inputs: int, actions: int, thread: int) -> Any:
    """Kept for the thread's next fit, since compiling takes longer than a small fit."""
    with quiet():
        layers = [dense(_HIDDEN, "hidden", 0, "float32", "relu"), dense(actions, "logits", 0, "float32")]
        model = keras.Sequential([keras.Input((inputs,)), *layers])
    model.compile(keras.optimizers.Adam(1e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def _rounds(x: Array, action: Array, actions: int, seed: int) -> Iterator[Policy]:
    model = _model(x.shape[1], actions, threading.get_ident())
    redraw(model, seed)
    rng = np.random.default_rng(seed)
    for _ in range(_MAX_ROUNDS):
        for chosen in rng.integers(len(x), size=(_ROUND, min(_BATCH, 4 * len(x)))):
            model.train_on_batch(x[chosen], action[chosen])
        first, first_bias, weights, bias = model.get_weights()
        yield Policy(weights, bias, on_embedding=True, hidden=np.vstack([first, first_bias]))
