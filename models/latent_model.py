"""The paper's baselines, which model the next embedding and not the next state: DeepMDP and DBC."""

from typing import Any

from phistore.models import losses
from phistore.models.backend import keras, ops
from phistore.models.networks import ByAction

GAMMA = 0.99


class LatentModel(keras.layers.Layer):
    """A diagonal Gaussian over z' = f(s') given z = f(s) and the action, and a model of the reward."""

    def __init__(self, kind: str, actions: int, k: int, seed: int) -> None:
        super().__init__(dtype="float32", name="latent_model")
        self._kind = kind
        self.transition = ByAction(actions, 2 * k, "transition", seed)
        self.reward = ByAction(actions, 1, "latent_reward", seed)
        self.built = True

    def call(self, z: Any, after: Any, action: Any, earned: Any, real: Any, has_next: Any) -> dict[str, Any]:
        mean, log_variance = ops.split(self.transition(z, action), 2, axis=1)
        log_variance = ops.clip(log_variance, -4.0, 15.0)
        dbc = self._kind == "dbc"
        terms = {
            "transition": losses.gaussian(ops.stop_gradient(after) if dbc else after, mean, log_variance, has_next),
            "latent_reward": losses.squared_error(self.reward(mean if dbc else z, action)[:, 0], earned, real),
            "spread": ops.mean(ops.std(ops.stop_gradient(z), axis=0)),
        }
        if dbc:
            terms["bisimulation"] = losses.bisimulation(z, earned, mean, ops.exp(log_variance / 2), real, GAMMA)
        return terms
