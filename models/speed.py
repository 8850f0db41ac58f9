"""Choosing precision and XLA by timing them on this device. The answer is kept, so that runs repeat exactly."""

import contextlib
import platform
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import platformdirs

from phistore.errors import PhistoreError
from phistore.featurestore.files import digest, read_json, write_json
from phistore.models.backend import keras, placement, quiet
from phistore.models.networks import Embedder
from phistore.models.recipes import Recipe
from phistore.models.scaling import is_image
from phistore.progress import note
from phistore.spec import Spec

_MARGIN = 1.2
"""How much faster than the plainer choice another must be, so that noise in the timing decides nothing."""


@dataclass(frozen=True)
class Speed:
    precision: str
    xla: bool


def choose_speed(spec: Spec, recipe: Recipe, kind: str, device: str, precision: str, xla: bool | None) -> Speed:
    """`precision` "auto" and `xla` None leave that choice open."""
    always_compiled = kind == "tpu" or keras.backend.backend() == "jax"
    worth_trying = is_image(spec)
    has_bfloat16 = kind != "cpu" or _cpu_has_bfloat16()
    precisions = (
        [precision] if precision != "auto" else ["float32", "mixed_bfloat16"][: 1 + (worth_trying and has_bfloat16)]
    )
    compilers = [True] if always_compiled else [xla] if xla is not None else [False, True][: 1 + worth_trying]
    candidates = [Speed(one, compiled) for one in precisions for compiled in compilers]
    if len(candidates) == 1:
        return candidates[0]
    machine = (platform.node(), device, keras.backend.backend(), keras.__version__)
    key = digest(machine, spec.state_shape, recipe.convolutions, recipe.hidden, [asdict(one) for one in candidates])
    path = platformdirs.user_cache_path("phistore") / f"speed-{key}.json"
    with contextlib.suppress(OSError, PhistoreError):
        return Speed(**read_json(path))
    note(f"Timing {len(candidates)} ways to train on this {kind}; this is done once.")
    with placement(kind, 1), quiet():
        seconds = {candidate: _seconds_a_step(spec, recipe, candidate) for candidate in candidates}
    best = candidates[0]
    for candidate in candidates[1:]:
        if seconds[candidate] * _MARGIN < seconds[best]:
            best = candidate
    with contextlib.suppress(OSError):  # without a writable cache, it is timed each time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, asdict(best))
    return best


def _cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, too slowly even to time."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "bf16" in info.read_text()


def _seconds_a_step(spec: Spec, recipe: Recipe, speed: Speed) -> float:
    """The trunk is most of a step's work, so it alone is timed."""
    model = Embedder(spec, recipe, dtype=speed.precision)
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=speed.xla, auto_scale_loss=False)
    frames = np.ones((recipe.runs, recipe.run_length + spec.stack - 1, *spec.frame_shape), spec.dtype)
    target = np.zeros((recipe.runs, recipe.run_length, recipe.embedding), np.float32)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        model.train_on_batch(frames, target)
        times.append(time.perf_counter() - start)
    return min(times[1:])
