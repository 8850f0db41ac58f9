"""`evaluate`."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from phistore.commands.learning import MAX_SEED
from phistore.errors import PhistoreError, require_range

if TYPE_CHECKING:
    from phistore.envs.rollouts import Pool
    from phistore.featurestore.store import StoreLike
    from phistore.spec import Array, Spec

_POOL = 32
_GIF_FRAMES = 3_000


def evaluate(
    policy: str,
    *,
    episodes: int = 30,
    seed: int = 0,
    epsilon: float = 0.001,
    unstick: bool | None = None,
    gif: str | os.PathLike[str] | None = None,
    rom: str | None = None,
    encoder: "Callable[[Array], Any] | None" = None,
    make_env: Callable[[], Any] | None = None,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Play a policy under its data's own protocol, and report unclipped scores with a 95% confidence interval.

    Args:
        policy: The policy's name.
        episodes: Whole episodes to play.
        seed: Seeds the environment and the random actions.
        epsilon: The share of random actions; otherwise the policy takes its best. 1 is random play.
        unstick: Let the policy draw from its probabilities while one action has been its best for implausibly long.
            By default on for Atari, and off elsewhere. A plan has probabilities only with a prior.
        gif: Write the first episode to this file, up to 3,000 steps of it.
        rom: For a game whose ROM has changed since DQN Replay: the path of the old one, or "installed" to accept
            ale-py's.
        encoder: Your own callable, if the policy's table was made with one.
        make_env: Builds the Gymnasium environment, where the data does not name one that is registered.
        store: The store.
    """
    import numpy as np
    from threadpoolctl import threadpool_limits

    from phistore.envs.player import Player
    from phistore.envs.rollouts import play
    from phistore.featurestore.pictures import check_target, write_gif
    from phistore.featurestore.store import Store
    from phistore.models.agent import Agent

    require_range("--episodes", episodes, 1, 1_000_000)
    require_range("--seed", seed, 0, MAX_SEED)
    require_range("--epsilon", epsilon, 0, 1)
    target = check_target(gif, ".gif") if gif else None
    artifact = Store(store).artifact(policy, "policy")
    spec, pictures = artifact.spec, list["Array"]()
    has_logits = artifact.config["method"] == "bc" or bool(artifact.config.get("prior"))
    if unstick is None:
        unstick = has_logits and spec.is_atari
    elif unstick and not has_logits:
        raise PhistoreError(f"--unstick needs probabilities, and {artifact.ref} is a plan with no --prior.")
    pool, protocol = _pool(spec, min(_POOL, episodes), rom, make_env, render=bool(gif))

    def watch(picture: "Array") -> None:
        if len(pictures) < _GIF_FRAMES:
            pictures.append(picture)

    # Between two small products, BLAS's idle threads would spin on the cores that the emulators need.
    with contextlib.closing(pool), threadpool_limits(1, "blas"):
        rate = Agent(artifact, encoder).scores if epsilon < 1 else lambda stacks: np.zeros((len(stacks), spec.actions))
        make_player = partial(Player, epsilon=epsilon, unstick=unstick)
        scores, lengths = play(pool, rate, make_player, episodes, seed, watch if gif else None)
    if target:
        write_gif(target, pictures)
    return {
        "policy": artifact.ref,
        **score_summary(scores),
        "lengths": lengths.tolist(),
        "protocol": {**protocol, "epsilon": epsilon, "unstick": unstick, "seed": seed},
        **({"gif": str(target)} if target else {}),
    }


def score_summary(scores: "Array") -> dict[str, Any]:
    """The mean, with its standard error and Student's 95% interval."""
    from scipy import special

    mean = float(scores.mean())
    error = float(scores.std(ddof=1) / len(scores) ** 0.5) if len(scores) > 1 else None
    margin = None if error is None else float(special.stdtrit(len(scores) - 1, 0.975)) * error
    return {
        "mean": mean,
        "stderr": error,
        "ci95": None if margin is None else [mean - margin, mean + margin],
        "scores": scores.tolist(),
    }


def _pool(
    spec: "Spec", size: int, rom: str | None, make_env: Callable[[], Any] | None, render: bool
) -> tuple["Pool", dict[str, Any]]:
    from phistore.envs import gym

    environment = spec.environment
    if make_env:
        return gym.GymPool(spec, size, make_env), {"environment": "make_env"}
    if environment is None:
        raise PhistoreError(
            "This policy's data names no environment. Convert it with env=, or pass make_env from Python."
        )
    protocol = {"environment": environment.name, **environment.protocol}
    if environment.kind == "gymnasium":
        return gym.GymPool(spec, size, partial(gym.make, environment, render)), protocol
    from phistore.envs.atari import AtariPool, find_rom

    path, same = find_rom(environment, rom)
    return AtariPool(spec, size, path), {**protocol, "rom_is_the_datas": same}
