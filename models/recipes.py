"""What to train: the network, the weights of the losses, and the batches."""

from dataclasses import dataclass, replace
from typing import Any

from phistore.spec import Json

DQN_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


@dataclass(frozen=True)
class Recipe:
    convolutions: tuple[tuple[int, ...], ...]
    """(filters, size, stride) of each layer. Observations that are not images skip them."""
    hidden: tuple[int, ...]
    shared_trunk: bool
    """Whether f and g are two heads on one network."""
    centre_inputs: bool
    """Subtract the mean frame and scale to a deviation of 0.5. Otherwise bytes are only divided by 255."""
    contrastive_weight: float
    reward_weight: float
    reward_features: int
    """How many columns of phi the reward head reads."""
    behaviour_weight: float
    """The weight of predicting the logged action from f(s)."""
    runs: int
    run_length: int
    """A batch is `runs` runs of this many consecutive steps."""
    learning_rate: float
    embedding: int = 256
    features: int = 8192

    @classmethod
    def from_json(cls, value: Json) -> "Recipe":
        return cls(**{key: _frozen(item) for key, item in value.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


_DEFAULT = Recipe(
    convolutions=((16, 8, 4), (32, 4, 2)),
    hidden=(256,),
    shared_trunk=True,
    centre_inputs=True,
    contrastive_weight=0.1,
    reward_weight=1.0,
    reward_features=512,
    behaviour_weight=1.0,
    runs=64,
    run_length=4,
    learning_rate=5e-4,
)
RECIPES = {
    "default": _DEFAULT,
    "large": replace(_DEFAULT, convolutions=DQN_CONVOLUTIONS, hidden=(512,), runs=128, run_length=2),
    "paper": Recipe(
        convolutions=DQN_CONVOLUTIONS,
        hidden=(512, 512),
        shared_trunk=False,
        centre_inputs=False,
        contrastive_weight=100.0,  # 1 / (1 - gamma)
        reward_weight=1.0,
        reward_features=8192,
        behaviour_weight=0.0,
        runs=4,
        run_length=64,
        learning_rate=1e-4,
    ),
}


@dataclass(frozen=True)
class Training:
    """All that decides an encoder's weights, given the dataset."""

    recipe: Recipe
    steps: int
    exclude_last: int
    seed: int


@dataclass(frozen=True)
class Hardware:
    """How to run a training. Changing these changes at most the rounding, so a run can be resumed under others."""

    device: str
    precision: str
    xla: bool | None
    checkpoint_seconds: float
