"""Demonstrations as frames, for the methods whose cloning loss reaches f."""

from typing import Any

import numpy as np

from phistore.featurestore.dataset import Dataset
from phistore.models.held_out import fitted_count, nll_and_accuracy
from phistore.models.recipes import Demonstrations
from phistore.spec import Array

_BATCH = 256


class DemoSampler:
    def __init__(self, dataset: Dataset, demos: Demonstrations, seed: int) -> None:
        rows = demos.rows(dataset)
        self._frames, self._action, self._seed = dataset.stacks(rows), dataset.action[rows], seed
        self._fitted = fitted_count(len(rows)) if demos.hold_out else len(rows)

    def batch(self, step: int) -> dict[str, Array]:
        chosen = np.random.default_rng([self._seed, step, 2]).choice(self._fitted, _BATCH, self._fitted < _BATCH)
        return {"demo_frames": self._frames[chosen], "demo_action": self._action[chosen]}

    def held_out_nll(self, model: Any) -> float:
        starts = range(self._fitted, len(self._action), _BATCH)
        f = np.concatenate([np.float32(model.f.predict_on_batch(self._frames[i : i + _BATCH])) for i in starts])
        kernel, bias = model.policy_head.get_weights()
        return nll_and_accuracy(f[:, 0] @ kernel + bias, self._action[self._fitted :])[0]
