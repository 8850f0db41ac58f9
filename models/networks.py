"""The networks. They take runs of frames and build the stacks themselves, so each frame crosses to the device once."""

import math
import zlib
from typing import Any

import numpy as np

from phistore.models.backend import keras, ops
from phistore.models.recipes import Recipe
from phistore.spec import Array, Spec

_MIN_IMAGE_SIDE = 36
"""Smaller images do not survive the convolutions, and are treated as vectors."""


def is_image(spec: Spec) -> bool:
    return len(spec.frame_shape) > 1 and min(spec.frame_shape[:2]) >= _MIN_IMAGE_SIDE


def initializer(seed: int, name: str) -> Any:
    """Seeded by name, so that building a network leaves the caller's random state alone."""
    return keras.initializers.GlorotUniform(seed=zlib.crc32(f"{seed}/{name}".encode()) >> 1)


def dense(units: int, name: str, seed: int, dtype: str, activation: str | None = None) -> Any:
    return keras.layers.Dense(units, activation, kernel_initializer=initializer(seed, name), dtype=dtype, name=name)


class ByAction(keras.layers.Layer):
    """A function of an embedding [B, k] and a one-hot action [B, A], with one hidden layer."""

    def __init__(self, actions: int, outputs: int, name: str, seed: int) -> None:
        super().__init__(dtype="float32", name=name)
        self._shape = (-1, actions, outputs)
        self.hidden = dense(256, f"{name}_hidden", seed, "float32", "relu")
        self.head = dense(actions * outputs, f"{name}_head", seed, "float32")
        self.built = True

    def call(self, z: Any, action: Any) -> Any:
        return ops.sum(ops.reshape(self.head(self.hidden(z)), self._shape) * action[:, :, None], axis=1)


class Trunk(keras.layers.Layer):
    """frames [R, T + stack - 1, *frame_shape] -> hidden [R, T, H]."""

    def __init__(self, spec: Spec, recipe: Recipe, seed: int, dtype: str, name: str) -> None:
        super().__init__(dtype=dtype, name=name, autocast=False)
        self._spec = spec
        self.mean = self.add_weight(spec.frame_shape, "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(spec.frame_shape, "ones", trainable=False, name="scale")
        self.convolutions = []
        for i, (filters, size, stride) in enumerate(recipe.convolutions if is_image(spec) else ()):
            # Sliding along time gives the same numbers as stacking the frames first, and copies no frame four times.
            kind, sizes = (
                (keras.layers.Conv2D, (size, stride))
                if i
                else (keras.layers.Conv3D, ((spec.stack, size, size), (1, stride, stride)))
            )
            options = {"kernel_initializer": initializer(seed, f"{name}_conv{i}"), "data_format": "channels_last"}
            self.convolutions.append(
                kind(filters, *sizes, activation="relu", dtype=dtype, name=f"{name}_conv{i}", **options)
            )
        widths = recipe.hidden if is_image(spec) else (256, 256)
        self.hidden = [dense(width, f"{name}_dense{i}", seed, dtype, "relu") for i, width in enumerate(widths)]
        self.built = True

    def set_scaling(self, mean: Array, scale: Array) -> None:
        self.mean.assign(mean)
        self.scale.assign(scale)

    def call(self, frames: Any) -> Any:
        spec = self._spec
        steps = ops.shape(frames)[1] - spec.stack + 1
        x = (ops.cast(frames, "float32") - ops.cast(self.mean, "float32")) * ops.cast(self.scale, "float32")
        x = ops.cast(x, self.compute_dtype)
        if self.convolutions:
            x = self.convolutions[0](x if len(spec.frame_shape) == 3 else ops.expand_dims(x, -1))
            x = ops.reshape(x, (-1, *x.shape[2:]))
            for layer in self.convolutions[1:]:
                x = layer(x)
        else:
            x = ops.stack([x[:, i : i + steps] for i in range(spec.stack)], axis=-1)
            x = ops.reshape(x, (-1, *x.shape[2:]))
        x = ops.reshape(x, (-1, math.prod(x.shape[1:])))
        for layer in self.hidden:
            x = layer(x)
        return ops.reshape(x, (-1, steps, x.shape[-1]))


class Embedder(keras.Model):
    """f: frames [R, T + stack - 1, *frame_shape] -> [R, T, k]. It is all that an encoder needs after training."""

    def __init__(self, spec: Spec, recipe: Recipe, seed: int = 0, dtype: str = "float32") -> None:
        super().__init__(dtype=dtype, name="f", autocast=False)
        self.trunk = Trunk(spec, recipe, seed, dtype, "f_trunk")
        self.head = dense(recipe.embedding, "f_head", seed, dtype)
        self.built = True
        self(np.zeros((1, spec.stack, *spec.frame_shape), spec.dtype))

    def call(self, frames: Any) -> Any:
        return self.head(self.trunk(frames))


def values_of(variables: list[Any]) -> dict[str, Array]:
    """Keyed by position first, since paths depend on where a layer was first called."""
    return {f"{i:03d}/{'/'.join(v.path.split('/')[-2:])}": np.asarray(v.numpy()) for i, v in enumerate(variables)}


def assign(variables: list[Any], values: dict[str, Array]) -> None:
    for variable, key in zip(variables, sorted(values), strict=True):
        variable.assign(values[key])
