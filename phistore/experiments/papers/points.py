"""A study's scores, over seeds."""

from collections import defaultdict

import numpy as np

from phistore.spec import Json


class Points:
    """Scores by panel of the figure, place on its axis, and method."""

    def __init__(self) -> None:
        self._scores: dict[tuple[str, float | None, str], list[float]] = defaultdict(list)

    def add(self, panel: str, x: float | None, scores: dict[str, float]) -> None:
        for method, score in scores.items():
            self._scores[panel, x, method].append(score)

    def all(self) -> list[Json]:
        return [{"panel": panel, "x": x, **_row(method, one)} for (panel, x, method), one in self._scores.items()]

    def rows(self, panel: str, x: float | None) -> list[Json]:
        return [_row(key[2], scores) for key, scores in self._scores.items() if key[:2] == (panel, x)]


def _row(method: str, scores: list[float]) -> Json:
    error = float(np.std(scores, ddof=1) / len(scores) ** 0.5) if len(scores) > 1 else None
    return {"method": method, "mean": float(np.mean(scores)), "stderr": error}
