"""A study's figure: curves where a panel has an axis, and bars where it has none."""

from typing import Any

from matplotlib.figure import Figure

from phistore.spec import Json


def draw(points: list[Json], measure: str) -> Figure:
    panels = [*dict.fromkeys(point["panel"] for point in points)]
    colours = {method: f"C{i}" for i, method in enumerate(dict.fromkeys(point["method"] for point in points))}
    curves = points[0]["x"] is not None and len({point["x"] for point in points}) > 1
    figure = Figure((1.8 + 2.8 * len(panels), 3), layout="constrained")
    for panel, axes in zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        own = [point for point in points if point["panel"] == panel]
        (_curves if curves else _bars)(axes, own, colours, measure)
    if curves:
        figure.axes[0].set_ylabel(measure)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    else:
        figure.axes[0].invert_yaxis()
    return figure


def _curves(axes: Any, points: list[Json], colours: dict[str, str], measure: str) -> None:
    for method, colour in colours.items():
        x, mean, error = zip(
            *((p["x"], p["mean"], p["stderr"] or 0) for p in points if p["method"] == method), strict=True
        )
        axes.errorbar(x, mean, error, color=colour, marker="o", markersize=3, label=method)
    if max(x) > 10 * min(x):
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(x, map(str, x))
    axes.set_xlabel(points[0]["panel"])


def _bars(axes: Any, points: list[Json], colours: dict[str, str], measure: str) -> None:
    for point in points:
        axes.barh(point["method"], point["mean"], 0.6, xerr=point["stderr"], color=colours[point["method"]])
    axes.set(title=points[0]["panel"], xlabel=measure)
