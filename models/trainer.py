"""Fitting an encoder with Keras, from and to a job's work folder."""

import itertools
import math
from collections.abc import Callable, Iterator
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
from phistore.models.demonstrations import DemoSampler
from phistore.models.encoder import WEIGHTS, Network
from phistore.models.networks import is_image, values_of
from phistore.models.objective import Objective
from phistore.models.recipes import Hardware, Training
from phistore.models.runs import RunSampler
from phistore.models.speed import choose_speed
from phistore.models.watcher import LOG_STEPS, Watcher, state_of
from phistore.progress import bar, note
from phistore.spec import Array, Spec

_SAMPLED_CHUNKS = 256


def fit(job: Job, dataset: Dataset, config: Training, hardware: Hardware) -> Artifact:
    spec, recipe = dataset.spec, config.recipe
    kind, devices = find_device(hardware.device)
    if recipe.runs % len(devices):
        raise PhistoreError(f"A batch of {recipe.runs} runs does not divide among {len(devices)} devices. Hide some.")
    speed = choose_speed(spec, recipe, kind, devices[0], hardware.precision, hardware.xla)
    sampler = RunSampler(dataset, range(config.exclude_first, len(dataset) - config.exclude_last), recipe, config.seed)
    demos = config.demonstrations and DemoSampler(dataset, config.demonstrations, config.seed)
    validate = demos.held_out_nll if demos and config.demonstrations and config.demonstrations.hold_out else None

    def batch_at(step: int) -> dict[str, Array]:
        return (sampler.batch(step) if recipe.loss_weights() else {}) | (demos.batch(step) if demos else {})

    job.begin()
    checkpoints = Checkpoints(job.work, job.out / "logs")
    with placement(kind, len(devices)):
        with quiet():
            model = Objective(spec, recipe, config.seed, speed.precision, imitate=bool(demos))
        model.set_input_scaling(*input_scaling(spec, sampler, recipe.centre_inputs))
        model.compile(keras.optimizers.Adam(recipe.learning_rate), jit_compile=speed.xla, auto_scale_loss=False)
        model.optimizer.build(model.trainable_variables)
        checkpoints.restore(state_of(model))
        if checkpoints.step:
            note(f"train: resuming at step {checkpoints.step:,} of {config.steps:,}.")
        if checkpoints.step < config.steps:
            with bar(f"train {job.name}", config.steps, "updates", checkpoints.step) as progress:
                watcher = Watcher(checkpoints, config, hardware.checkpoint_seconds, progress, validate)
                _run(model, batch_at, checkpoints.step, config.steps, watcher)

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
    if validate:
        details["held_out_nll"], details["best_step"] = checkpoints.best()
    id = digest("encoder", dataset.artifact.id, *f.values(), *heads.values(), *vars(projection).values())
    return job.publish(id, asdict(config), details)


def input_scaling(spec: Spec, sampler: RunSampler, centre: bool) -> tuple[Array, Array]:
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


def _run(model: Any, batch_at: Callable[[int], dict[str, Array]], first: int, last: int, watcher: Watcher) -> None:
    def batches() -> Iterator[tuple[dict[str, Array]]]:
        batch = batch_at(first)
        for step in itertools.count(first + 1):
            yield (batch,)
            try:
                batch = batch_at(step)
            except (PhistoreError, OSError) as error:
                watcher.failure = error

    epochs = math.ceil((last - first) / LOG_STEPS)
    model.fit(batches(), epochs=epochs, steps_per_epoch=LOG_STEPS, callbacks=[watcher], shuffle=False, verbose=0)
