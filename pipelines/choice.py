"""Which of the sources' episodes go into a dataset, and at which rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phistore.errors import PhistoreError, require_range
from phistore.featurestore.samples import permuted
from phistore.pipelines.sources.source import Episode, Placed, Request, Source


@dataclass(frozen=True)
class Choice:
    """It is part of the dataset's id. `last` applies first, then `fraction`."""

    last: int | None = None
    fraction: float | None = None
    seed: int | None = None
    checkpoints: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        require_range("--last", self.last, 1)
        require_range("--seed", self.seed, 0)
        if self.fraction is not None and not 0 < self.fraction <= 1:
            raise PhistoreError(f"--fraction is {self.fraction}; it must be above 0 and at most 1.")

    def place(self, sources: Sequence[Source], request: Request) -> list[list[Placed]]:
        """The chosen episodes of each source. The sources follow one another in time."""
        listed = self._listed(sources, request)
        excess = max(0, sum(episode.length for _, episode in listed) - self.last) if self.last else 0
        skips = [excess] + [0] * (len(listed) - 1)
        placed: list[list[Placed]] = [[] for _ in sources]
        row = 0
        for number, index in enumerate(self._kept([episode for _, episode in listed], excess)):
            source, episode = listed[index]
            placed[source].append(Placed(episode, number, row, skips[index]))
            row += episode.length - skips[index]
        return placed

    def _listed(self, sources: Sequence[Source], request: Request) -> list[tuple[int, Episode]]:
        listed, steps = [], 0
        for index in reversed(range(len(sources))):
            for episode in sources[index].episodes(request):
                listed.append((index, episode))
                steps += episode.length
                if self.last and steps >= self.last:
                    return listed[::-1]
        return listed[::-1]

    def _kept(self, episodes: list[Episode], excess: int) -> Sequence[int]:
        if self.fraction in (None, 1) or not episodes:
            return range(len(episodes))
        lengths = np.array([episode.length for episode in episodes])
        whole = np.flatnonzero(
            [episode.whole and not (index == 0 and excess) for index, episode in enumerate(episodes)]
        )
        if not len(whole):
            raise PhistoreError("--fraction takes whole episodes, and the chosen steps hold none.")
        order = whole[permuted(np.arange(len(whole)), len(whole), self.seed or 0)]
        count = np.abs(np.cumsum(lengths[order]) - self.fraction * (lengths.sum() - excess)).argmin() + 1
        return sorted(order[:count].tolist())
