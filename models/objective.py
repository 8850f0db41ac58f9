"""The model that `fit` trains: f, and the heads that the recipe's losses need."""

from typing import Any

from phistore.featurestore.fourier import draw
from phistore.models import losses
from phistore.models.backend import keras, ops
from phistore.models.latent_model import LatentModel
from phistore.models.networks import ByAction, Embedder, Trunk, dense, values_of
from phistore.models.optimizers import make_optimizer
from phistore.models.recipes import Recipe
from phistore.models.runs import blank_batch
from phistore.models.scaling import Scaling
from phistore.spec import Array, Spec

STATISTICS_RATE = 0.0005
"""tau, of the moving means of f and f^2. Only the reward head uses them; stored features use exact statistics."""


class Objective(keras.Model):
    """Takes a batch from `RunSampler`, and returns each term of the loss.

    With `imitate`, the batch also has demonstrations, and their cloning loss reaches f.
    """

    def __init__(self, spec: Spec, recipe: Recipe, seed: int, dtype: str = "float32", imitate: bool = False) -> None:
        super().__init__(dtype="float32", name="objective", autocast=False)
        self._spec, self._recipe = spec, recipe
        k, features = recipe.embedding, min(recipe.reward_features, recipe.features)
        self._weights_of = {**recipe.loss_weights(), **({"demonstrations": 1.0} if imitate else {})}
        self.f = Embedder(spec, recipe, seed, dtype)
        self.g_trunk = None if recipe.shared_trunk else Trunk(spec, recipe, seed, dtype, "g_trunk")
        if recipe.contrastive_weight:
            self.g_head = dense(spec.actions * k, "g_head", seed, dtype)
        if recipe.behaviour_weight:
            self.behaviour_head = dense(spec.actions, "behaviour_head", seed, "float32")
        if recipe.reward_weight and features:
            self.reward_head = self.add_weight((spec.actions, features), "zeros", name="reward_head")
            self.f_mean = self.add_weight((k,), "zeros", trainable=False, aggregation="mean", name="f_mean")
            self.f_square = self.add_weight((k,), "ones", trainable=False, aggregation="mean", name="f_square")
            self._w, self._b = (values[:features] for values in draw(k, recipe.features, seed))
        elif recipe.reward_weight:
            self.reward_network = ByAction(spec.actions, 1, "reward", seed)
        if recipe.latent_model:
            self.latent_model = LatentModel(recipe.latent_model, spec.actions, k, seed)
        if imitate:
            self.policy_head = dense(spec.actions, "policy_head", seed, "float32")
        self.trackers = [keras.metrics.Mean(name=name) for name in self._weights_of]
        self.built = True
        blank = blank_batch(spec, 1, 1)
        self({**blank, "demo_frames": blank["frames"][:, 1:], "demo_action": blank["action"][:, 0]})

    def set_input_scaling(self, scaling: Scaling) -> None:
        for trunk in filter(None, (self.f.trunk, self.g_trunk)):
            trunk.set_scaling(scaling)

    def prepare(self, steps: int, device: str = "cpu", xla: bool = False) -> None:
        """Compile for `steps` updates."""
        self.compile(make_optimizer(self._recipe, steps, device), jit_compile=xla, auto_scale_loss=False)
        self.optimizer.build(self.trainable_variables)

    def other_weights(self) -> list[Any]:
        """All but f's."""
        return [weight for weight in self.weights if not any(weight is own for own in self.f.weights)]

    def stored_weights(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """f's, and the others."""
        return values_of(self.f.weights, self.f.trunk), values_of(self.other_weights(), self.g_trunk)

    def g(self, stacks: Any) -> Any:
        """Next states [B, stack, *frame_shape] -> g [B, A, k]."""
        g = _apply(self.g_head, (self.g_trunk or self.f.trunk)(stacks))
        return ops.reshape(g, (-1, self._spec.actions, self._recipe.embedding))

    def call(self, batch: dict[str, Any], training: bool = False) -> dict[str, Any]:
        terms = self._offline_terms(batch, training) if self._recipe.loss_weights() else {}
        if "demonstrations" in self._weights_of:
            logits = self.policy_head(ops.cast(self.f(batch["demo_frames"])[:, 0], "float32"))
            action = ops.one_hot(batch["demo_action"], self._spec.actions, dtype="float32")
            terms["demonstrations"] = losses.behaviour(logits, action, ops.sum(action, axis=1))
        self.add_loss(sum(self._weights_of[name] * value for name, value in terms.items()))
        return terms

    def _offline_terms(self, batch: dict[str, Any], training: bool) -> dict[str, Any]:
        """Of the B = R x T steps in frames [R, T + stack, *frame_shape]."""
        recipe, frames = self._recipe, batch["frames"]
        if self.g_trunk is None:
            hidden = self.f.trunk(frames)
            now, after = hidden[:, :-1], hidden[:, 1:]
        else:
            now, after = self.f.trunk(frames[:, :-1]), self.g_trunk(frames[:, 1:])
        f = _apply(self.f.head, now)
        earned, real, has_next = (ops.reshape(batch[key], (-1,)) for key in ("reward", "real", "has_next"))
        action = ops.one_hot(ops.reshape(batch["action"], (-1,)), self._spec.actions, dtype="float32")
        terms = {}
        if recipe.contrastive_weight:
            g = ops.reshape(_apply(self.g_head, after), (-1, self._spec.actions, recipe.embedding))
            terms["contrastive"] = losses.contrastive(f, g, action, has_next)
        if recipe.reward_weight and recipe.reward_features:
            phi = losses.fourier(f, *self._statistics(ops.stop_gradient(f), real, training), self._w, self._b)
            predicted = ops.sum(ops.einsum("id,ad->ia", phi, self.reward_head) * action, axis=1)
            terms["reward"] = losses.squared_error(predicted, earned, real)
        elif recipe.reward_weight:
            terms["reward"] = losses.squared_error(self.reward_network(f, action)[:, 0], earned, real)
        if recipe.behaviour_weight:
            terms["behaviour"] = losses.behaviour(self.behaviour_head(f), action, real)
        if recipe.latent_model:
            terms |= self.latent_model(f, _apply(self.f.head, after), action, earned, real, has_next)
        return terms

    def _statistics(self, f: Any, real: Any, training: bool) -> tuple[Any, Any]:
        share, rate = real[:, None] / ops.sum(real), STATISTICS_RATE if training else 0.0
        moved = []
        for variable, values in ((self.f_mean, f), (self.f_square, f * f)):
            moved.append((1 - rate) * variable + rate * ops.sum(values * share, axis=0))
            if training:
                variable.assign(moved[-1])
        return moved[0], moved[1]

    def compute_metrics(self, x: Any, y: Any, y_pred: dict[str, Any], sample_weight: Any = None) -> Any:
        for tracker in self.trackers:
            tracker.update_state(y_pred[tracker.name])
        return self.get_metrics_result()


def _apply(head: Any, hidden: Any) -> Any:
    """hidden [R, T, H] -> float32 [R x T, outputs]."""
    return ops.cast(head(ops.reshape(hidden, (-1, hidden.shape[-1]))), "float32")
