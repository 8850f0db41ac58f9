"""What to train: the network, the weights of the losses, and the batches."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phistore.errors import require_range
from phistore.featurestore.fourier import MAX_FEATURES
from phistore.featurestore.samples import permuted
from phistore.spec import Array, Json

if TYPE_CHECKING:
    from phistore.featurestore.rows import Rows

_FEW_STEPS = 300_000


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
    """How many columns of phi the reward head reads. With 0 it is a small network on f."""
    behaviour_weight: float
    """The weight of predicting the logged action from f(s)."""
    runs: int
    run_length: int
    """A batch is `runs` runs of this many consecutive steps."""
    learning_rate: float
    embedding: int = 256
    features: int = 8192
    latent_model: Literal["deepmdp", "dbc"] | None = None
    recency: float = 1.0
    """Runs start at u^(1 / recency) of the way through the data, for a uniform u. 1 draws all rows alike."""
    whiten_patches: bool = False
    """Train the first convolution as if its patches were whitened."""
    optimizer: Literal["adam", "muon"] = "adam"
    """Muon updates the hidden layers' kernels, and leaves the first convolution, the heads and the biases to Adam."""
    decay: bool = False
    """Lower the rate linearly, to a fiftieth at the last step."""
    weight_decay: float = 0.0
    """Of the kernels that Muon updates, as a multiple of the rate."""
    vector_hidden: tuple[int, ...] = (256, 256)
    """The layers for observations that are not images. With none and one-hot observations, f and g are tables."""

    def __post_init__(self) -> None:
        require_range("--embedding", self.embedding, 1, 4096)
        require_range("--features", self.features, 1, MAX_FEATURES)
        require_range("--recency", self.recency, 1, 100)

    @classmethod
    def from_json(cls, value: Json) -> "Recipe":
        return cls(**{key: _frozen(item) for key, item in value.items()})

    def suited_to(self, dataset: "Rows") -> "Recipe":
        """Later rows are nearer the teacher only in the log of one agent's training.

        With whitening and Muon, a named recipe memorises a small set of images, so there it goes without them.
        """
        recipe = self
        few_images = len(dataset) < _FEW_STEPS and len(dataset.spec.frame_shape) > 1
        if few_images and self.optimizer == "muon" and self in RECIPES.values():
            recipe = replace(self, whiten_patches=False, optimizer="adam", decay=False, learning_rate=5e-4)
        sources = dataset.artifact.details["sources"]
        return recipe if len(sources) == 1 and sources[0].get("training_log") else replace(recipe, recency=1.0)

    def loss_weights(self) -> dict[str, float]:
        """The terms that are computed on offline data. The spread of f is only logged, to show a collapse."""
        own = {"contrastive": self.contrastive_weight, "reward": self.reward_weight, "behaviour": self.behaviour_weight}
        latent = {"transition": 1.0, "latent_reward": 1.0, "spread": 0.0} if self.latent_model else {}
        bisimulation = {"bisimulation": 0.5} if self.latent_model == "dbc" else {}
        return {name: weight for name, weight in own.items() if weight} | latent | bisimulation


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


_DQN_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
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
    learning_rate=3e-3,
    recency=3.0,
    whiten_patches=True,
    optimizer="muon",
    decay=True,
    weight_decay=0.15,
)
NETWORK_ONLY = replace(_DEFAULT, contrastive_weight=0.0, reward_weight=0.0, behaviour_weight=0.0)
"""The baselines start from this, so that they have the default's network, input scaling and batches."""
RECIPES = {
    "default": _DEFAULT,
    "large": replace(_DEFAULT, convolutions=_DQN_CONVOLUTIONS, hidden=(512,), runs=128, run_length=2),
    "paper": Recipe(
        convolutions=_DQN_CONVOLUTIONS,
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
    "no-contrastive": replace(_DEFAULT, contrastive_weight=0.0),
    "energy": replace(NETWORK_ONLY, contrastive_weight=100.0, reward_weight=1.0, reward_features=0),
    "deepmdp": replace(NETWORK_ONLY, latent_model="deepmdp"),
    "dbc": replace(NETWORK_ONLY, latent_model="dbc"),
}


@dataclass(frozen=True)
class Demonstrations:
    """`count` single steps from the last `last`. Every method that is given these gets the same states."""

    last: int | None
    count: int
    seed: int
    hold_out: bool = False
    """Train on four fifths, and stop when the likelihood of the rest no longer improves."""

    def rows(self, source: "Rows") -> Array:
        """Positions in `source`, in a random order."""
        pool = min(self.last or len(source), len(source))
        return len(source) - pool + permuted(np.arange(self.count), pool, self.seed)


@dataclass(frozen=True)
class Training:
    """All that decides an encoder's weights, given the dataset."""

    recipe: Recipe
    steps: int
    exclude_first: int
    exclude_last: int
    seed: int
    demonstrations: Demonstrations | None = None


@dataclass(frozen=True)
class Hardware:
    """How to run a training. Changing these changes at most the rounding, so a run can be resumed under others."""

    device: str = "auto"
    precision: str = "auto"
    xla: bool | None = None
    checkpoint_seconds: float = 10


def default_steps(recipe: Recipe, rows: int) -> int:
    """Four passes over the data, as more overfit the behaviour head; at most twelve minutes of two cores."""
    return min(max(4 * rows // (recipe.runs * recipe.run_length), 1_000), 8_000)
