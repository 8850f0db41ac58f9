"""Fitting an encoder with Keras, from and to a job's work folder."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.files import digest, write_arrays
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import Job
from phistore.models.backend import find_device, keras, placement, quiet
from phistore.models.checkpoints import Checkpoints
from phistore.models.encoder import WEIGHTS, Network
from phistore.models.networks import is_image, values_of
from phistore.models.objective import Objective
from phistore.models.recipes import Hardware, Training
from phistore.models.runs import RunSampler
from phistore.models.speed import choose_speed
from phistore.progress import bar, note
from phistore.spec import Array, Spec

_LOG_STEPS = 10
_SAMPLED_CHUNKS = 256


def fit(job: Job, dataset: Dataset, config: Training, hardware: Hardware) -> Artifact:
    spec, recipe = dataset.spec, config.recipe
    kind, devices = find_device(hardware.device)
    if recipe.runs % len(devices):
        raise PhistoreError(f"A batch of {recipe.runs} runs does not divide among {len(devices)} devices. Hide some.")
    speed = choose_speed(spec, recipe, kind, devices[0], hardware.precision, hardware.xla)
    sampler = RunSampler(dataset, len(dataset) - config.exclude_last, recipe.runs, recipe.run_length, config.seed)
    job.begin()
    checkpoints = Checkpoints(job.work, job.out / "logs")
    with placement(kind, len(devices)):
        with quiet():
            model = Objective(spec, recipe, config.seed, speed.precision)
        model.set_input_scaling(*_input_scaling(spec, sampler, recipe.centre_inputs))
        model.compile(keras.optimizers.Adam(recipe.learning_rate), jit_compile=speed.xla, auto_scale_loss=False)
        model.optimizer.build(model.trainable_variables)
        checkpoints.restore(_state(model))
        if checkpoints.step:
            note(f"train: resuming at step {checkpoints.step:,} of {config.steps:,}.")
        if checkpoints.step < config.steps:
            _run(model, sampler, checkpoints, config, hardware.checkpoint_seconds, f"train {job.name}")

    f = values_of(model.f.weights)
    heads = values_of([weight for weight in model.weights if not any(weight is own for own in model.f.weights)])
    states = (chunk.frames[: steps + spec.stack - 1] for chunk, steps in sampler.chunks(_SAMPLED_CHUNKS))
    projection = Projection.fit(Network(spec, recipe, f).runs(states), recipe.features, config.seed)
    projection.save(job.out)
    write_arrays(job.out / WEIGHTS, f)
    write_arrays(job.out / "heads.npz", heads)
    last = checkpoints.history[-1]["scalars"] if checkpoints.history else {}
    details = {
        "spec": spec.to_json(),
        "embedding": recipe.embedding,
        "features": recipe.features,
        "device": {"names": devices, "backend": keras.backend.backend(), **asdict(speed)},
        "losses": {name.removeprefix("loss/"): value for name, value in last.items() if name.startswith("loss/")},
    }
    id = digest("encoder", dataset.artifact.id, *f.values(), *heads.values(), *vars(projection).values())
    return job.publish(id, asdict(config), details)


def _state(model: Any) -> list[Any]:
    return [*model.weights, *model.optimizer.variables]


def _input_scaling(spec: Spec, sampler: RunSampler, centre: bool) -> tuple[Array, Array]:
    """A ball is a pixel or two on a constant background, and is hard to see until that is subtracted."""
    if not centre:
        return np.zeros(spec.frame_shape), np.full(spec.frame_shape, 1 / 255 if spec.dtype == "uint8" else 1.0)
    mean, scatter, count = np.zeros(spec.frame_shape), np.zeros(spec.frame_shape), 0
    for chunk, steps in sampler.chunks(_SAMPLED_CHUNKS):
        frames = chunk.frames[spec.stack - 1 :][: steps : 4 if is_image(spec) else 1].astype(np.float64)
        shift, count = frames.mean(0) - mean, count + len(frames)
        mean += shift * len(frames) / count
        scatter += frames.var(0) * len(frames) + shift**2 * len(frames) * (count - len(frames)) / count
    # Pixels share one scale. The coordinates of a vector each have their own unit.
    variance = np.full(spec.frame_shape, scatter.mean()) / count if is_image(spec) else scatter / count
    return mean, 0.5 / np.sqrt(np.where(variance > 1e-12, variance, 0.25))


def _run(
    model: Any, sampler: RunSampler, checkpoints: Checkpoints, config: Training, seconds: float, label: str
) -> None:
    failures: list[BaseException] = []

    def batches() -> Iterator[tuple[dict[str, Array]]]:
        # An error raised here would come back wrapped by the backend, so it is handed to the callback instead.
        batch = sampler.batch(first)
        for step in itertools.count(first + 1):
            yield (batch,)
            try:
                batch = sampler.batch(step)
            except (PhistoreError, OSError) as error:
                failures.append(error)

    first = checkpoints.step
    with bar(label, config.steps, "updates", first) as progress:
        watcher = _Watcher(checkpoints, config, seconds, progress, failures)
        epochs = math.ceil((config.steps - first) / _LOG_STEPS)
        model.fit(batches(), epochs=epochs, steps_per_epoch=_LOG_STEPS, callbacks=[watcher], shuffle=False, verbose=0)


class _Watcher(keras.callbacks.Callback):
    """Logs after each short epoch, saves now and then, and stops at the last step."""

    def __init__(
        self, checkpoints: Checkpoints, config: Training, seconds: float, progress: Any, failures: list[BaseException]
    ) -> None:
        super().__init__()
        self._checkpoints, self._config, self._seconds = checkpoints, config, seconds
        self._progress, self._failures = progress, failures
        self._step = checkpoints.step
        self._saved = self._began = time.monotonic()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._failures:
            raise self._failures[0]
        self._step += 1
        self._progress.update()
        if self._step == self._config.steps:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        losses = {f"loss/{'total' if name == 'loss' else name}": float(value) for name, value in logs.items()}
        if not all(map(math.isfinite, losses.values())):
            raise PhistoreError(
                f"Training diverged by step {self._step}. Check the scale of the rewards and observations."
            )
        recipe, now = self._config.recipe, time.monotonic()
        transitions = (self._step - self._checkpoints.step) * recipe.runs * recipe.run_length
        self._checkpoints.record(self._step, {**losses, "transitions_per_second": transitions / (now - self._began)})
        self._progress.set_postfix(loss=f"{losses['loss/total']:.3f}", refresh=False)
        if now >= self._saved + self._seconds or self._step == self._config.steps:
            self._checkpoints.save(_state(self.model))
            self._saved = time.monotonic()
