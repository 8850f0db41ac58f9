"""The model that `fit` trains: f, g, the reward head and the behaviour head, with their losses."""

from typing import Any

from phistore.featurestore.fourier import draw
from phistore.models import losses
from phistore.models.backend import keras, ops
from phistore.models.networks import Embedder, Trunk, dense
from phistore.models.recipes import Recipe
from phistore.models.runs import blank_batch
from phistore.spec import Array, Spec

STATISTICS_RATE = 0.0005
"""tau, of the moving means of f and f^2. Only the reward head uses them; stored features use exact statistics."""


class Objective(keras.Model):
    """Takes a batch from `RunSampler`, and returns each term of the loss."""

    def __init__(self, spec: Spec, recipe: Recipe, seed: int, dtype: str = "float32") -> None:
        super().__init__(dtype="float32", name="objective", autocast=False)
        self._spec, self._recipe = spec, recipe
        k, features = recipe.embedding, min(recipe.reward_features, recipe.features)
        self.f = Embedder(spec, recipe, seed, dtype)
        self.g_trunk = None if recipe.shared_trunk else Trunk(spec, recipe, seed, dtype, "g_trunk")
        self.g_head = dense(spec.actions * k, "g_head", seed, dtype)
        self.behaviour_head = (
            dense(spec.actions, "behaviour_head", seed, "float32") if recipe.behaviour_weight else None
        )
        self.reward_head = self.add_weight((spec.actions, features), "zeros", name="reward_head")
        self.f_mean = self.add_weight((k,), "zeros", trainable=False, aggregation="mean", name="f_mean")
        self.f_square = self.add_weight((k,), "ones", trainable=False, aggregation="mean", name="f_square")
        self._w, self._b = (values[:features] for values in draw(k, recipe.features, seed))
        self._weights_of = {
            "contrastive": recipe.contrastive_weight,
            "reward": recipe.reward_weight,
            **({"behaviour": recipe.behaviour_weight} if recipe.behaviour_weight else {}),
        }
        self.trackers = [keras.metrics.Mean(name=name) for name in self._weights_of]
        self.built = True
        self(blank_batch(spec, 1, 1))

    def set_input_scaling(self, mean: Array, scale: Array) -> None:
        for trunk in filter(None, (self.f.trunk, self.g_trunk)):
            trunk.mean.assign(mean)
            trunk.scale.assign(scale)

    def embed(self, frames: Any) -> tuple[Any, Any]:
        """f(s) [B, k] and g(s', .) [B, A, k], for the B = R x T steps of frames [R, T + stack, *frame_shape]."""
        if self.g_trunk is None:
            hidden = self.f.trunk(frames)
            now, after = hidden[:, :-1], hidden[:, 1:]
        else:
            now, after = self.f.trunk(frames[:, :-1]), self.g_trunk(frames[:, 1:])
        f = self.f.head(ops.reshape(now, (-1, now.shape[-1])))
        g = self.g_head(ops.reshape(after, (-1, after.shape[-1])))
        return ops.cast(f, "float32"), ops.reshape(ops.cast(g, "float32"), (-1, self._spec.actions, f.shape[-1]))

    def call(self, batch: dict[str, Any], training: bool = False) -> dict[str, Any]:
        f, g = self.embed(batch["frames"])
        earned, real, has_next = (ops.reshape(batch[key], (-1,)) for key in ("reward", "real", "has_next"))
        action = ops.one_hot(ops.reshape(batch["action"], (-1,)), self._spec.actions, dtype="float32")
        mean, square = self._statistics(ops.stop_gradient(f), real, training)
        phi = losses.fourier(f, mean, square, self._w, self._b)
        terms = {
            "contrastive": losses.contrastive(f, g, action, has_next),
            "reward": losses.reward(phi, self.reward_head, action, earned, real),
        }
        if self.behaviour_head is not None:
            terms["behaviour"] = losses.behaviour(self.behaviour_head(f), action, real)
        self.add_loss(sum(self._weights_of[name] * value for name, value in terms.items()))
        return terms

    def _statistics(self, f: Any, real: Any, training: bool) -> tuple[Any, Any]:
        share = real[:, None] / ops.sum(real)
        moved = []
        for variable, values in ((self.f_mean, f), (self.f_square, f * f)):
            rate = STATISTICS_RATE if training else 0.0
            moved.append((1 - rate) * variable + rate * ops.sum(values * share, axis=0))
            if training:
                variable.assign(moved[-1])
        return moved[0], moved[1]

    def compute_metrics(self, x: Any, y: Any, y_pred: dict[str, Any], sample_weight: Any = None) -> Any:
        for tracker in self.trackers:
            tracker.update_state(y_pred[tracker.name])
        return self.get_metrics_result()
