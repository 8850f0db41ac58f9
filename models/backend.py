"""Keras, imported quietly, and the little that differs between its backends."""

import contextlib
import functools
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

from phistore.errors import PhistoreError
from phistore.spec import Array


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """TensorFlow's C++ writes to descriptor 2 before its log level applies."""
    sys.stderr.flush()
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)


os.environ.setdefault("KERAS_BACKEND", "jax" if find_spec("jax") and not find_spec("tensorflow") else "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if platform.machine() in ("x86_64", "AMD64"):
    # TensorFlow turns oneDNN on only for recent Intel processors, but it speeds up training on AMD's too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

with quiet():
    import keras as keras
    from keras import ops as ops

    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def tensorflow() -> Any:
    with quiet():
        import tensorflow as tf
    return tf


def accelerators(kind: str) -> list[str]:
    """The names of this machine's devices of one kind. Only a search for "tpu" asks the network."""
    with quiet():
        if keras.backend.backend() == "jax":
            import jax

            return [device.device_kind for device in jax.devices() if device.platform == kind]
        config = tensorflow().config
        if kind == "tpu":
            _connect_tpu()
        devices = config.list_physical_devices(kind.upper())
        return [config.experimental.get_device_details(device).get("device_name", kind) for device in devices]


def _connect_tpu() -> None:
    tf = tensorflow()
    if tf.config.list_physical_devices("TPU"):  # only the tensorflow-tpu build on a TPU VM has any
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)


def find_device(asked: str) -> tuple[str, list[str]]:
    """The kind of device to train on, and the name of each replica's."""
    if asked == "cpu":
        return "cpu", ["cpu"]
    kind = "gpu" if asked == "auto" else asked
    if names := accelerators(kind):
        return kind, names
    if asked == "auto":
        return "cpu", ["cpu"]
    raise PhistoreError(f"--device is {asked}, but {keras.backend.backend()} finds none. See docs/training.md.")


def placement(kind: str, replicas: int) -> contextlib.AbstractContextManager[Any]:
    """The scope in which to build and fit a model."""
    scope: contextlib.AbstractContextManager[Any] = keras.device(f"{kind}:0")
    if keras.backend.backend() == "jax" and replicas > 1:
        scope = keras.distribution.DataParallel(devices=keras.distribution.list_devices(kind)).scope()
    elif keras.backend.backend() == "tensorflow" and (replicas > 1 or kind == "tpu"):
        scope = _strategy(kind).scope()
    return scope


@functools.cache
def _strategy(kind: str) -> Any:
    """One for a process: a second would reuse the first's keys for gradients of another shape."""
    tf = tensorflow()
    with quiet():
        if kind == "tpu":
            return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver("local"))
        return tf.distribute.MirroredStrategy(tf.config.list_logical_devices(kind.upper()))


def feed(batches: Callable[[], Iterator[dict[str, Array]]], example: dict[str, Array]) -> Any:
    """What `fit` takes. Given a generator, TensorFlow would forget the batch's size, and a TPU needs static shapes."""
    if keras.backend.backend() != "tensorflow":
        return ((batch,) for batch in batches())
    return prefetched(batches, {name: tensorflow().TensorSpec(v.shape, v.dtype) for name, v in example.items()})


def prefetched(batches: Callable[[], Iterator[dict[str, Array]]], signature: dict[str, Any]) -> Any:
    data = tensorflow().data
    options = data.Options()
    options.autotune.enabled = False  # closing an iterator waits for the tuning thread, which sleeps for up to a minute
    return data.Dataset.from_generator(batches, output_signature=signature).prefetch(2).with_options(options)
