"""The networks. They take runs of frames and build the stacks themselves, so each frame crosses to the device once."""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from phistore.models.backend import keras, ops
from phistore.models.recipes import Recipe
from phistore.models.scaling import Scaling, is_image
from phistore.spec import Array, Spec


@dataclass(frozen=True)
class Glorot(keras.initializers.Initializer):
    """Drawn by NumPy from the layer's name, so all backends start alike and the caller's random state is left alone."""

    seed: int
    name: str
    window: int = 1
    """How many outputs of a convolution's filter an input can reach."""

    def __call__(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        limit = math.sqrt(6 / (shape[0] + self.window * shape[1]))
        rng = np.random.default_rng([self.seed, zlib.crc32(self.name.encode())])
        return rng.uniform(-limit, limit, shape).astype(np.float32)


def dense(units: int, name: str, seed: int, dtype: str, activation: str | None = None) -> Any:
    return keras.layers.Dense(units, activation, kernel_initializer=Glorot(seed, name), dtype=dtype, name=name)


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


class Convolution(keras.layers.Layer):
    """A convolution and a ReLU. Its kernel is held as a matrix, since that is what Muon updates."""

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], name: str, seed: int, dtype: str) -> None:
        super().__init__(dtype=dtype, name=name)
        self.kernel_shape, self._strides = shape, strides
        first = Glorot(seed, name, math.prod(shape[:-2]))
        self.kernel = self.add_weight((math.prod(shape[:-1]), shape[-1]), first, name="kernel", autocast=False)
        self.bias = self.add_weight(shape[-1:], "zeros", name="bias")
        self.whitener: Array | None = None
        """Multiplying the kernel by this trains it as if on whitened patches, at no cost for each state."""
        self.built = True

    def call(self, x: Any) -> Any:
        kernel = self.kernel if self.whitener is None else ops.matmul(self.whitener, self.kernel)
        (*window, width, channels, filters), (*strides, step) = self.kernel_shape, self._strides
        # Pixels side by side can pass for channels, with no copy. One channel alone leaves most of a vector unit idle.
        fold = math.gcd(width, step, x.shape[-2]) if channels < 4 else 1
        x = ops.reshape(x, (*ops.shape(x)[:-2], x.shape[-2] // fold, fold * channels)) if fold > 1 else x
        kernel = ops.cast(ops.reshape(kernel, (*window, width // fold, fold * channels, filters)), x.dtype)
        return ops.relu(ops.conv(x, kernel, (*strides, step // fold), data_format="channels_last") + self.bias)

    def plain_kernel(self) -> Array:
        kernel = np.asarray(self.kernel.numpy())
        return (kernel if self.whitener is None else self.whitener @ kernel).reshape(self.kernel_shape)


class Trunk(keras.layers.Layer):
    """frames [R, T + stack - 1, *frame_shape] -> hidden [R, T, H]."""

    def __init__(self, spec: Spec, recipe: Recipe, seed: int, dtype: str, name: str) -> None:
        super().__init__(dtype=dtype, name=name, autocast=False)
        self._spec = spec
        self.mean = self.add_weight(spec.frame_shape, "zeros", trainable=False, name="mean", autocast=False)
        self.scale = self.add_weight(spec.frame_shape, "ones", trainable=False, name="scale", autocast=False)
        self.convolutions, channels = [], math.prod(spec.frame_shape[2:])
        for i, (filters, size, stride) in enumerate(recipe.convolutions if is_image(spec) else ()):
            # Sliding along time gives the same numbers as stacking the frames first, and copies no frame four times.
            window, strides = ((size,) * 2, (stride,) * 2) if i else ((spec.stack, size, size), (1, stride, stride))
            self.convolutions.append(Convolution((*window, channels, filters), strides, f"{name}_conv{i}", seed, dtype))
            channels = filters
        widths = recipe.hidden if is_image(spec) else recipe.vector_hidden
        self.hidden = [dense(width, f"{name}_dense{i}", seed, dtype, "relu") for i, width in enumerate(widths)]
        self.built = True

    def set_scaling(self, scaling: Scaling) -> None:
        self.mean.assign(scaling.mean)
        self.scale.assign(scaling.scale)
        if self.convolutions:
            self.convolutions[0].whitener = scaling.whitener

    def call(self, frames: Any) -> Any:
        spec = self._spec
        steps = ops.shape(frames)[1] - spec.stack + 1
        x = ops.cast((ops.cast(frames, "float32") - self.mean) * self.scale, self.compute_dtype)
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


def values_of(variables: list[Any], *trunks: Trunk | None) -> dict[str, Array]:
    """Keyed by position first, since paths depend on where a layer was first called.

    The kernels of `trunks` are given as an encoder stores them: in their true shape, and with any whitening folded in.
    """
    plain = {id(one.kernel): one.plain_kernel() for trunk in filter(None, trunks) for one in trunk.convolutions}
    return {
        f"{i:03d}/{'/'.join(v.path.split('/')[-2:])}": plain[id(v)] if id(v) in plain else np.asarray(v.numpy())
        for i, v in enumerate(variables)
    }


def assign(variables: list[Any], values: dict[str, Array]) -> None:
    for variable, key in zip(variables, sorted(values), strict=True):
        variable.assign(values[key].reshape(variable.shape))


def redraw(model: Any, seed: int) -> None:
    """Start a compiled model of dense layers afresh, which is far quicker than compiling another."""
    for variable in model.trainable_variables:
        is_kernel = variable.name == "kernel"
        first = Glorot(seed, variable.path.split("/")[-2])(variable.shape) if is_kernel else np.zeros(variable.shape)
        variable.assign(first)
    for variable in model.optimizer.variables:
        if variable.name != "learning_rate":
            variable.assign(np.zeros(variable.shape, variable.dtype))
