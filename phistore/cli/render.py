"""Results as text for a terminal."""

import shlex
from collections.abc import Callable
from typing import Any


def render(command: str, result: Any) -> str:
    if command == "convert" and "datasets" in result:
        return "\n".join(render(command, one) for one in result["datasets"])
    if command == "convert" and "bytes_to_read" in result:
        return _dry_run(result)
    if command in _RENDERERS:
        return _RENDERERS[command](result)
    return _made(result) if "ref" in result else _fields(result)


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}" if count < 999.5 else f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _text(value: Any, key: str = "") -> str:
    if value is None:
        return "-"
    if key == "bytes":
        return _size(value)
    if isinstance(value, dict):
        return ", ".join(f"{name}={_text(item)}" for name, item in value.items()) or "-"
    if isinstance(value, list):
        return ", ".join(f"({_text(item)})" if isinstance(item, list | dict) else _text(item) for item in value) or "-"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:,}" if key in ("steps", "episodes", "rows") else str(value)


def _table(rows: list[dict[str, Any]]) -> str:
    keys = list(rows[0])
    cells = [[key.replace("_", " ") for key in keys], *([_text(row.get(key), key) for key in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(row.get(key), int | float) for row in rows) for key in keys]
    aligned = (
        (
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        )
        for line in cells
    )
    return "\n".join("  ".join(line).rstrip() for line in aligned)


def _fields(values: dict[str, Any]) -> str:
    width = max(map(len, values))
    return "\n".join(f"{key.replace('_', ' '):{width}}  {_text(value, key)}" for key, value in values.items())


def _made(result: dict[str, Any]) -> str:
    keys = (
        "environment",
        "steps",
        "episodes",
        "layout",
        "losses",
        "ridge",
        "held_out_accuracy",
        "transitions",
        "mean_value",
        "coverage",
    )
    facts = [f"{key.replace('_', ' ')} {_text(result[key], key)}" for key in keys if result.get(key)]
    return f"{result['kind']} {result['ref']} ({result['id'][:12]}, {_size(result['bytes'])}): {'; '.join(facts)}"


def _dry_run(result: dict[str, Any]) -> str:
    line = (
        f"{result['name']}: {result['steps']:,} steps in {result['episodes']:,} episodes; "
        f"{_size(result['bytes_to_read'])} to read, about {_size(result['bytes_to_write'])} to write"
    )
    return "\n".join([line, *(f"  missing: {path}" for path in result["missing"])])


def _list(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "The store is empty."
    keys = ("kind", "environment", "steps", "bytes", "created", "status")
    shown = [{"name": row.get("ref", row["name"]), **{key: row.get(key) for key in keys}} for row in rows]
    return "\n".join([_table(shown), *(row["error"] for row in rows if "error" in row)])


def _show(result: dict[str, Any]) -> str:
    fields = {key: value for key, value in result.items() if key not in ("name", "checkpoints", "spec")}
    fields |= {key: value for key, value in result["spec"].items() if key != "environment"}
    return _fields(fields) + (f"\n\n{_table(result['checkpoints'])}" if "checkpoints" in result else "")


def _verify(result: dict[str, Any]) -> str:
    lines = [f"Sound: {', '.join(result['artifacts'])} ({result['files']:,} files, {_size(result['bytes'])})."]
    for ref, outcome in result["reencoded"].items():
        lines.append(
            f"Encoding {ref} again: {outcome if isinstance(outcome, str) else f'largest difference {outcome:.2g}'}."
        )
    return "\n".join(lines)


def _interval(bounds: list[float] | None) -> str:
    return "-" if bounds is None else f"{bounds[0]:.1f} to {bounds[1]:.1f}"


def _evaluate(result: dict[str, Any]) -> str:
    line = f"{result['policy']}: mean score {result['mean']:.1f} over {len(result['scores'])} episodes"
    line += f" (95% interval {_interval(result['ci95'])})" if result["ci95"] else ""
    return line + (f"\nThe first episode is in {result['gif']}" if "gif" in result else "")


def _demo(result: dict[str, Any]) -> str:
    rows = [
        {
            "policy": row["policy"],
            "score": round(row["mean"], 1),
            "95% interval": _interval(row["ci95"]),
            "episodes": row["episodes"],
        }
        for row in result["scores"]
    ]
    code = "\n".join(f"    {line}" for line in result["python"])
    return f"{result['game']}\n\n{_table(rows)}\n\nRead the stored features from Python:\n\n{code}"


def _comparison(result: dict[str, Any]) -> str:
    games = dict.fromkeys(game for row in result["rows"] for game in row["scores"])
    rows = [
        {
            **{key: row[key] for key in ("method", "demos")},
            **{game: row["scores"].get(game) for game in games},
            "normalised mean": row["mean"],
            "IQM": row["iqm"],
            "cells": ", ".join(f"{row[status]} {status}" for status in ("done", "failed", "pending") if row[status]),
        }
        for row in result["rows"]
    ]
    if "html" in result:
        return f"{_table(rows)}\n\nWrote {result['html']} and {result['csv']}"
    return f"{_table(rows)}\n\nFor a page with figures: phistore report {shlex.quote(result['out'])}"


def _diagnose(result: dict[str, Any]) -> str:
    measures = {name: {"largest_share": one["spectrum"][0], **one} for name, one in result["measures"].items()}
    keys = [key for key in measures["phi"] if key != "spectrum"]
    rows = [
        {"": key.replace("_", " "), **{name: _rounded(values[key]) for name, values in measures.items()}}
        for key in keys
    ]
    head = (
        f"{result['table']}: {result['transitions']:,} transitions of the last {result['last']:,} steps. "
        f"The commonest action's share is {result['commonest_action']:.2f}."
    )
    return "\n".join([head, "", _table(rows), "", *(result["findings"] or ["No known fault shows."])])


def _reproduce(result: dict[str, Any]) -> str:
    points, tables = result["points"], [f"{result['study']}: {result['measure']}", _table(result["rows"])]
    if "terms" in result:
        tables.append(_fields(result["terms"]))
    if len(points) > len(result["rows"]):
        key, grid = "gap_closed" if "gap_closed" in points[0] else "mean", dict[tuple[str, Any], dict[str, Any]]()
        for point in points:
            place = point["panel"], point["x"]
            label = {"": point["panel"], **({} if point["x"] is None else {"at": point["x"]})}
            grid.setdefault(place, label)[point["method"]] = round(point[key], 3)
        tables.append(f"{key.replace('_', ' ').capitalize()}, at each point:\n{_table([*grid.values()])}")
    return "\n\n".join([*tables, f"The figure is in {result['figure']}"])


def _rounded(value: float | None) -> float | None:
    return value and round(value, 2)


_RENDERERS: dict[str, Callable[[Any], str]] = {
    "list": _list,
    "show": _show,
    "verify": _verify,
    "evaluate": _evaluate,
    "demo": _demo,
    "diagnose": _diagnose,
    "reproduce": _reproduce,
    "compare": _comparison,
    "report": _comparison,
    "delete": lambda result: f"Deleted {', '.join(result['deleted'])}.",
    "neighbours": lambda result: _table(result["neighbours"]) if result["neighbours"] else "There is no other state.",
}
