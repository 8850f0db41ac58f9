"""A trained f, as a function from frames to embeddings. Materializing and rollouts both go through it."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.models.recipes import Recipe
from phistore.models.scaling import Scaling
from phistore.spec import Array, Spec

WEIGHTS = "f.npz"
MAX_WIDTH = 16_384
_BATCH_BYTES = 8 << 20
_lock = threading.Lock()
_loaded: dict[str, "Network"] = {}


class Network:
    """Runs f in float32, whatever it was trained in."""

    def __init__(self, spec: Spec, recipe: Recipe, weights: dict[str, Array] | int) -> None:
        """In place of the weights, a seed gives the untrained network."""
        from phistore.models.backend import keras, quiet
        from phistore.models.networks import Embedder, assign

        self._spec = spec
        self._batch = int(np.clip(_BATCH_BYTES // (spec.frame_bytes * spec.stack), 8, 4096)) // 8 * 8
        with quiet():
            self._model: Any = Embedder(spec, recipe, weights if isinstance(weights, int) else 0)
        self.set_scaling: Callable[[Scaling], None] = self._model.trunk.set_scaling
        if isinstance(weights, dict):
            assign(self._model.weights, weights)
        self._model.jit_compile = keras.backend.backend() == "jax"
        self._model.make_predict_function()

    @classmethod
    def of(cls, encoder: Artifact) -> "Network":
        """A process keeps the last network that it loaded."""
        if "recipe" not in encoder.config:
            raise PhistoreError(f"{encoder.ref} was made outside phistore, so its network is not in the store.")
        with _lock:
            if encoder.id not in _loaded:
                _loaded.clear()
                _loaded[encoder.id] = cls(
                    encoder.spec, Recipe.from_json(encoder.config["recipe"]), encoder.arrays(WEIGHTS)
                )
            return _loaded[encoder.id]

    def stacks(self, frames: Array) -> Array:
        """frames [B, stack, *frame_shape] -> f [B, k]."""
        # Given one state alone, TensorFlow can fall back to oneDNN's reference convolution, at eight times the cost.
        batch = frames.repeat(2, 0) if len(frames) == 1 else frames
        return np.asarray(self._model.predict_on_batch(batch))[: len(frames), 0]

    def runs(self, runs: Iterable[Array]) -> Iterator[Array]:
        """f of every state in some runs of frames [T + stack - 1, *frame_shape], in order, a batch at a time.

        The runs are laid end to end in batches of one shape, and the stacks that lie across two are dropped.
        """
        before = self._spec.stack - 1
        frames = np.zeros((1, before + self._batch, *self._spec.frame_shape), self._spec.dtype)
        keep, filled = np.zeros(before + self._batch, bool), before
        for run in runs:
            overlaps = before and np.array_equal(run[:before], frames[0, filled - before : filled])
            position = before if overlaps else 0
            while position < len(run):
                count = min(len(run) - position, len(keep) - filled)
                frames[0, filled : filled + count] = run[position : position + count]
                keep[filled : filled + count] = np.arange(position, position + count) >= before
                position, filled = position + count, filled + count
                if filled == len(keep):
                    yield np.asarray(self._model.predict_on_batch(frames))[0, keep[before:]]
                    frames[0, :before], keep[:], filled = frames[0, filled - before :], False, before
        if keep.any():
            yield np.asarray(self._model.predict_on_batch(frames))[0, keep[before:]]


def call_encoder(encoder: Callable[[Array], Any], states: Array) -> Array:
    """The user's callable on one batch, with its answer checked: float32 [B, k]."""
    try:
        answer = encoder(states)
        outputs = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer, np.float32)
    except Exception as error:
        raise PhistoreError(f"The encoder failed on {states.dtype} states {states.shape}: {error!r}") from error
    if outputs.ndim != 2 or len(outputs) != len(states) or not 0 < outputs.shape[1] <= MAX_WIDTH:
        raise PhistoreError(
            f"The encoder gave shape {outputs.shape} for {len(states)} states. "
            f"It must give ({len(states)}, k), with k at most {MAX_WIDTH:,}."
        )
    return outputs
