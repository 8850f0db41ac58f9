"""From a comparison's cells to normalised scores and their aggregates."""

import numpy as np

from phistore.spec import Array, Json

BASELINE = "vanilla"
_RESAMPLES = 2000


def scored_cells(results: Json) -> list[Json]:
    """Each cell, with the figures that can be computed for it; None for those that cannot.

    normalised   (score - random) / (teacher - random)
    improvement  (score - BC) / |BC|, our reading of the paper's undefined measure. It is unstable where BC is near 0
    gain         (score - BC) / (teacher - random)
    """
    baseline: dict[tuple[str, int], list[float]] = {}
    for cell in results["cells"]:
        if cell["method"] == BASELINE and cell["status"] == "done":
            baseline.setdefault((cell["game"], cell["demos"]), []).append(cell["score"])
    rows = []
    for cell in results["cells"]:
        game, score = results["games"][cell["game"]], cell.get("score")
        span = None if None in (game["teacher"], game["random"], score) else game["teacher"] - game["random"]
        others = baseline.get((cell["game"], cell["demos"]))
        bc = float(np.mean(others)) if others and score is not None else None
        figures = {
            "normalised": (score - game["random"]) / span if span else None,
            "improvement": (score - bc) / abs(bc) if bc else None,
            "gain": (score - bc) / span if span and bc is not None else None,
        }
        rows.append({**cell, **figures})
    return rows


def by_game(cells: list[Json], method: str, demos: int, figure: str) -> dict[str, Array]:
    """A figure's values over the seeds, for each game that has any."""
    found: dict[str, list[float]] = {}
    for cell in cells:
        if (cell["method"], cell["demos"]) == (method, demos) and cell.get(figure) is not None:
            found.setdefault(cell["game"], []).append(cell[figure])
    return {game: np.array(values) for game, values in found.items()}


def interquartile_mean(values: Array) -> Array:
    """Along the last axis, without the lowest and the highest quarter."""
    count = values.shape[-1]
    mean: Array = np.sort(values)[..., count // 4 : count - count // 4].mean(-1)
    return mean


def aggregate(games: list[Array]) -> Json:
    """The mean over games, and the interquartile mean of all runs, whose interval resamples each game's seeds."""
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(seeds, (_RESAMPLES, len(seeds))) for seeds in games], axis=1)
    several = all(len(seeds) > 1 for seeds in games)
    return {
        "mean": float(np.mean([seeds.mean() for seeds in games])),
        "iqm": float(interquartile_mean(np.concatenate(games))),
        "ci95": np.quantile(interquartile_mean(resampled), [0.025, 0.975]).tolist() if several else None,
    }


def summarise(results: Json) -> list[Json]:
    """One row for each method and number of demonstrations. An aggregate needs every game, or it would mislead."""
    cells, rows = scored_cells(results), []
    for demos in sorted(set(results["study"]["demos"]), reverse=True):
        for method in results["study"]["methods"]:
            normalised = by_game(cells, method, demos, "normalised")
            whole = len(normalised) == len(results["games"])
            statuses = [cell["status"] for cell in cells if (cell["method"], cell["demos"]) == (method, demos)]
            if not statuses:
                continue
            rows.append(
                {
                    "method": method,
                    "demos": demos,
                    "scores": {game: float(s.mean()) for game, s in by_game(cells, method, demos, "score").items()},
                    **(aggregate([*normalised.values()]) if whole else {"mean": None, "iqm": None, "ci95": None}),
                    **{status: statuses.count(status) for status in ("done", "failed", "pending")},
                }
            )
    return rows
