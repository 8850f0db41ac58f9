"""Fitting an encoder with Keras, from and to a job's work folder."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.files import digest, write_arrays
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import Job
from phistore.models.backend import feed, find_device, keras, placement, quiet
from phistore.models.checkpoints import Checkpoints
from phistore.models.demonstrations import DemoSampler
from phistore.models.encoder import WEIGHTS, Network
from phistore.models.objective import Objective
from phistore.models.recipes import Hardware, Training
from phistore.models.runs import SAMPLED_CHUNKS, RunSampler
from phistore.models.scaling import input_scaling
from phistore.models.speed import choose_speed
from phistore.models.watcher import LOG_STEPS, Watcher, state_of
from phistore.progress import bar, note
from phistore.spec import Array


def fit(job: Job, dataset: Dataset, config: Training, hardware: Hardware) -> Artifact:
    spec, recipe = dataset.spec, config.recipe
    kind, devices = find_device(hardware.device)
    if recipe.runs % len(devices):
        raise PhistoreError(f"A batch of {recipe.runs} runs does not divide among {len(devices)} devices. Hide some.")
    speed = choose_speed(spec, recipe, kind, devices[0], hardware.precision, hardware.xla)
    sampler = RunSampler(dataset, range(config.exclude_first, len(dataset) - config.exclude_last), recipe, config.seed)
    demos = config.demonstrations and DemoSampler(dataset, config.demonstrations, config.seed)
    validate = demos.held_out_nll if demos and config.demonstrations and config.demonstrations.hold_out else None

    def batches(start: int) -> Iterator[dict[str, Array]]:
        for step, offline in enumerate(
            sampler.batches(start) if recipe.loss_weights() else itertools.repeat({}), start
        ):
            yield offline | (demos.batch(step) if demos else {})

    job.begin()
    checkpoints = Checkpoints(job.work, job.out / "logs")
    with placement(kind, len(devices)):
        with quiet():
            model = Objective(spec, recipe, config.seed, speed.precision, imitate=bool(demos))
        model.set_input_scaling(input_scaling(spec, sampler, recipe))
        model.prepare(config.steps, kind, speed.xla)
        checkpoints.restore(state_of(model))
        if checkpoints.step:
            note(f"train: resuming at step {checkpoints.step:,} of {config.steps:,}.")
        if checkpoints.step < config.steps:
            with bar(f"train {job.name}", config.steps, "updates", checkpoints.step) as progress:
                watcher = Watcher(checkpoints, config, hardware.checkpoint_seconds, progress, validate)
                _run(model, batches, checkpoints.step, config.steps, watcher)

    checkpoints.write_log()
    f, heads = model.stored_weights()
    states = (chunk.frames[: steps + spec.stack - 1] for chunk, steps in sampler.chunks(SAMPLED_CHUNKS))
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


def _run(
    model: Any, batches: Callable[[int], Iterator[dict[str, Array]]], first: int, last: int, watcher: Watcher
) -> None:
    example = next(batches(first))

    def endless(start: int) -> Iterator[dict[str, Array]]:
        try:
            yield from itertools.islice(batches(start), last - start)
        except (PhistoreError, OSError) as error:
            watcher.failure = error
        yield from itertools.repeat(example)  # Keras reads ahead

    model.stop_training = False
    whole, rest = divmod(last - first, LOG_STEPS)
    for start, epochs, steps in ((first, whole, LOG_STEPS), (last - rest, 1, rest)):
        if epochs and steps and not model.stop_training:
            source = feed(partial(endless, start), example)
            model.fit(source, epochs=epochs, steps_per_epoch=steps, callbacks=[watcher], shuffle=False, verbose=0)
