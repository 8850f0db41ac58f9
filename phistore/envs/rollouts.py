"""Playing a fixed number of whole episodes in a pool of environments."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from phistore.envs.player import Player
from phistore.progress import bar
from phistore.spec import Array


class Pool(Protocol):
    stacks: Array
    """[size, stack, *frame_shape], oldest frame first, zeros before an episode's start."""

    def reset(self, slots: Array, seeds: Array) -> None: ...

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array]:
        """Unclipped rewards, and whether each episode is over."""

    def picture(self) -> Array:
        """What slot 0 looks like."""

    def close(self) -> None: ...


def play(
    pool: Pool,
    rate: Callable[[Array], Array],
    make_player: Callable[[np.random.SeedSequence], Player],
    episodes: int,
    seed: int,
    watch: Callable[[Array], None] | None = None,
) -> tuple[Array, Array]:
    """The score and the length of each episode. `rate` scores the actions of states; `watch` sees the first episode.

    Episode i has its own seed, and is always played to its end. Taking the first to finish would favour short ones.
    """
    size = len(pool.stacks)
    sequences = np.random.SeedSequence(seed).spawn(episodes)
    seeds = np.array([sequence.generate_state(1)[0] >> 1 for sequence in sequences])
    players = [make_player(sequence.spawn(1)[0]) for sequence in sequences]
    scores, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
    playing, started = np.arange(size), size  # the episode in each slot, or -1
    pool.reset(np.arange(size), seeds[:size])
    with bar("evaluate", episodes, "episodes") as progress:
        while len(live := np.flatnonzero(playing >= 0)):
            if watch and playing[0] == 0:
                watch(pool.picture())
            rated = zip(playing[live], rate(pool.stacks[live]), strict=True)
            rewards, over = pool.step(live, np.array([players[episode].choose(row) for episode, row in rated]))
            scores[playing[live]] += rewards
            lengths[playing[live]] += 1
            ended = live[over]
            again = ended[: episodes - started]
            playing[ended], playing[again] = -1, np.arange(started, started + len(again))
            started += len(again)
            if len(again):
                pool.reset(again, seeds[playing[again]])
            progress.set_postfix_str(f"{lengths.sum():,} steps", refresh=False)
            progress.update(len(ended))
    return scores, lengths
