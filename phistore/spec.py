"""What a dataset's steps look like, and the environment that made them."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Environment:
    kind: Literal["atari", "gymnasium"]
    name: str
    """An Atari game, or a registered Gymnasium id."""
    protocol: Json = field(default_factory=dict)
    """Atari: the ROM, its action set and the preprocessing. Gymnasium: the arguments of `gymnasium.make`."""


@dataclass(frozen=True)
class Spec:
    """A frame is one observation. A state is the last `stack` frames."""

    frame_shape: tuple[int, ...]
    dtype: str
    stack: int
    actions: int
    environment: Environment | None = None
    clipped_rewards: bool = False

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def is_atari(self) -> bool:
        return bool(self.environment and self.environment.kind == "atari")

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.frame_shape if self.stack == 1 else (*self.frame_shape, self.stack)

    def states(self, frames: Array) -> Array:
        """frames [B, stack, *frame_shape], oldest first -> [B, *state_shape]."""
        return frames[:, 0] if self.stack == 1 else np.stack(list(frames.swapaxes(0, 1)), axis=-1)

    def describe(self) -> str:
        name = self.environment.name if self.environment else "an unnamed environment"
        return f"{name} ({self.dtype} states of shape {self.state_shape}, {self.actions} actions)"

    def to_json(self) -> Json:
        return {**asdict(self), "frame_shape": list(self.frame_shape)}

    @classmethod
    def from_json(cls, value: Json) -> "Spec":
        environment = value["environment"] and Environment(**value["environment"])
        return cls(**{**value, "frame_shape": tuple(value["frame_shape"]), "environment": environment})
