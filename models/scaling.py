"""How a network's input is centred, scaled and whitened, from a sample of the training data."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phistore.models.recipes import Recipe
from phistore.models.runs import SAMPLED_CHUNKS, RunSampler
from phistore.spec import Array, Spec

_MIN_IMAGE_SIDE = 36
"""Smaller images do not survive the convolutions, and are treated as vectors."""
_FLOOR = 0.003
"""Directions with less than this share of the mean variance are not raised all the way."""
_MAX_PATCH = 2048


def is_image(spec: Spec) -> bool:
    return len(spec.frame_shape) > 1 and min(spec.frame_shape[:2]) >= _MIN_IMAGE_SIDE


@dataclass(frozen=True)
class Scaling:
    mean: Array
    scale: Array
    whitener: Array | None = None
    """[p, p], for the p numbers of a first convolution's patch."""


def input_scaling(spec: Spec, sampler: RunSampler, recipe: Recipe) -> Scaling:
    """A ball is a pixel or two on a constant background, and is hard to see until that is subtracted."""
    if not recipe.centre_inputs:
        return Scaling(np.zeros(spec.frame_shape), np.full(spec.frame_shape, 1 / 255 if spec.dtype == "uint8" else 1.0))
    mean, scatter, count = np.zeros(spec.frame_shape), np.zeros(spec.frame_shape), 0
    for chunk, steps in sampler.chunks(SAMPLED_CHUNKS):
        frames = chunk.frames[spec.stack - 1 :][: steps : 4 if is_image(spec) else 1].astype(np.float64)
        shift, count = frames.mean(0) - mean, count + len(frames)
        mean += shift * len(frames) / count
        scatter += frames.var(0) * len(frames) + shift**2 * len(frames) * (count - len(frames)) / count
    # Pixels share one scale. The coordinates of a vector each have their own unit.
    variance = np.full(spec.frame_shape, scatter.mean()) / count if is_image(spec) else scatter / count
    scaling = Scaling(mean, 0.5 / np.sqrt(np.where(variance > 1e-12, variance, 0.25)))
    if not (recipe.whiten_patches and recipe.convolutions and is_image(spec)):
        return scaling
    return Scaling(scaling.mean, scaling.scale, _whitener(spec, sampler, scaling, *recipe.convolutions[0][1:]))


def _whitener(spec: Spec, sampler: RunSampler, scaling: Scaling, size: int, stride: int) -> Array | None:
    """Most of a patch's variance is in what stands still, such as bricks. Whitening raises what is small or moves."""
    width = spec.stack * size * size * int(np.prod(spec.frame_shape[2:]))
    if width > _MAX_PATCH:
        return None
    moments, count = np.zeros((width, width)), 0
    for chunk, steps in sampler.chunks(SAMPLED_CHUNKS):
        for start in {steps // 3, steps - 1}:
            stack = np.float32((chunk.frames[start : start + spec.stack] - scaling.mean) * scaling.scale)
            windows = sliding_window_view(
                np.reshape(stack, (spec.stack, *spec.frame_shape[:2], -1)), (size, size), (1, 2)
            )
            patches = windows[:, ::stride, ::stride].transpose(1, 2, 0, 4, 5, 3).reshape(-1, width)
            moments, count = moments + patches.T @ patches, count + len(patches)
    variance, axes = np.linalg.eigh(moments / count)
    if variance.mean() < 1e-12:
        return None
    gain = (variance + _FLOOR * variance.mean()) ** -0.5
    gain *= 0.5 / np.sqrt(np.mean(gain**2 * variance))
    whitener: Array = ((axes * gain) @ axes.T).astype(np.float32)
    return whitener
