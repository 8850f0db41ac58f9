"""A report's figures, as SVG."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from phistore.experiments.statistics import BASELINE, by_game
from phistore.spec import Json


def figures(results: Json, cells: list[Json], rows: list[Json]) -> Iterator[tuple[str, str, str]]:
    """(file stem, caption, SVG) of each figure that the results allow."""
    demos = max(results["study"]["demos"])
    colours = {method: f"C{index % 10}" for index, method in enumerate(results["study"]["methods"])}
    scored = [row for row in rows if row["iqm"] is not None]
    if main := [row for row in scored if row["demos"] == demos]:
        caption = f"Interquartile mean with {demos:,} demonstrations, and its 95% stratified bootstrap interval"
        yield "iqm", caption, _svg(_intervals(main, colours))
    gains = {method: by_game(cells, method, demos, "improvement") for method in colours if method != BASELINE}
    means = {method: {game: 100 * s.mean() for game, s in games.items()} for method, games in gains.items() if games}
    if means:
        yield (
            "improvement",
            "Improvement over vanilla BC, across games, as in the paper's Figure 3",
            _svg(_boxes(means)),
        )
        yield (
            "games",
            "Improvement over vanilla BC in each game, as in the paper's Figure 4",
            _svg(_bars(means, colours)),
        )
    if len({row["demos"] for row in scored}) > 1:
        yield "demonstrations", "Score against the number of demonstrations", _svg(_curves(scored, colours))


def _axes(height: float) -> Any:
    axes = Figure((7.5, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any) -> str:
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "phistore"}):
        axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _intervals(rows: list[Json], colours: dict[str, str]) -> Any:
    axes = _axes(0.9 + 0.35 * len(rows))
    for row in sorted(rows, key=lambda row: row["iqm"]):
        axes.barh(row["method"], row["iqm"], 0.6, color=colours[row["method"]])
        if row["ci95"]:
            axes.plot(row["ci95"], [row["method"]] * 2, "k|-")
    axes.axvline(1, color="grey", linestyle=":")
    axes.set_xlabel("normalised score: 0 is random play, 1 is the teacher")
    return axes


def _boxes(means: dict[str, dict[str, float]]) -> Any:
    axes = _axes(0.9 + 0.4 * len(means))
    axes.boxplot(
        [[*games.values()] for games in means.values()], tick_labels=[*means], orientation="horizontal", widths=0.5
    )
    axes.axvline(0, color="grey")
    axes.set_xlabel("(score − BC) / |BC|, %")
    return axes


def _bars(means: dict[str, dict[str, float]], colours: dict[str, str]) -> Any:
    games = [*dict.fromkeys(game for values in means.values() for game in values)]
    axes, width = _axes(1.2 + len(games) * (0.15 + 0.15 * len(means))), 0.8 / len(means)
    for index, (method, values) in enumerate(means.items()):
        places = np.array([games.index(game) for game in values]) + (index + 0.5) * width - 0.4
        axes.barh(places, [*values.values()], width, color=colours[method], label=method)
    axes.set_yticks(range(len(games)), games)
    axes.invert_yaxis()
    axes.axvline(0, color="grey")
    axes.set_xlabel("(score − BC) / |BC|, %")
    axes.figure.legend(loc="outside right upper", frameon=False)
    return axes


def _curves(rows: list[Json], colours: dict[str, str]) -> Any:
    axes = _axes(3.2)
    for method, colour in colours.items():
        if points := sorted((row["demos"], row["mean"]) for row in rows if row["method"] == method):
            axes.semilogx(*zip(*points, strict=True), "o-", color=colour, label=method)
    counts = sorted({row["demos"] for row in rows})
    axes.minorticks_off()
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.set(xlabel="demonstrations", ylabel="mean normalised score")
    axes.figure.legend(loc="outside right upper", frameon=False)
    return axes
