"""What happens between updates: logging, checkpoints, and stopping."""

import math
import time
from collections.abc import Callable
from typing import Any

from phistore.errors import PhistoreError
from phistore.models.backend import keras
from phistore.models.checkpoints import Checkpoints
from phistore.models.recipes import Training

LOG_STEPS = 10
"""The length of one of Keras's epochs."""
_PATIENCE = 40
"""Training on demonstrations stops this many steps after 1.5 times its best step."""


def state_of(model: Any) -> list[Any]:
    return [*model.weights, *model.optimizer.variables]


class Watcher(keras.callbacks.Callback):
    def __init__(
        self,
        checkpoints: Checkpoints,
        config: Training,
        seconds: float,
        progress: Any,
        held_out_nll: Callable[[Any], float] | None,
    ) -> None:
        super().__init__()
        self._checkpoints, self._config, self._seconds = checkpoints, config, seconds
        self._progress, self._held_out_nll = progress, held_out_nll
        self._step = checkpoints.step
        self._saved = self._began = time.monotonic()
        self.failure: BaseException | None = None
        """An error of the input thread. Raised there, it would come back wrapped by the backend."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """There is no hook on each batch, since that would make the host wait for the device at every step."""
        if self.failure:
            raise self.failure
        self._step += self.params["steps"]
        self._progress.update(self.params["steps"])
        scalars = {f"loss/{'total' if name == 'loss' else name}": float(value) for name, value in logs.items()}
        if not all(map(math.isfinite, scalars.values())):
            raise PhistoreError(
                f"Training diverged by step {self._step}. Check the scale of the rewards and observations."
            )
        recipe, now = self._config.recipe, time.monotonic()
        transitions = (self._step - self._checkpoints.step) * recipe.runs * recipe.run_length
        scalars["transitions_per_second"] = transitions / (now - self._began)
        if self._held_out_nll:
            scalars["held_out_nll"] = self._held_out_nll(self.model)
        self._checkpoints.record(self._step, scalars)
        self._progress.set_postfix(loss=f"{scalars['loss/total']:.3f}", refresh=False)
        if self._held_out_nll and self._step >= 1.5 * self._checkpoints.best()[1] + _PATIENCE:
            self.model.stop_training = True  # with no checkpoint, so that a resumed run stops here too
        elif now >= self._saved + self._seconds or self._step == self._config.steps:
            self._checkpoints.save(state_of(self.model))
            self._saved = time.monotonic()
