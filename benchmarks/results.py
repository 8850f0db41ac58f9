"""The tables and the chart, from results[stage][size][game], which is a list of rows."""

import statistics

from benchmarks.inputs import SIZES
from benchmarks.measuring import figure, report
from benchmarks.stages import STAGES, Row


def _by_row(results, size, stages=STAGES):
    """{what: {game: row}}, in the order of the stages."""
    found = {}
    for stage in stages:
        for game, rows in results.get(stage, {}).get(size, {}).items():
            for row in rows:
                found.setdefault(row["what"], {})[game] = Row(**row)
    return found


def _lead(row):
    return row.ours / row.peer if row.unit.endswith("/s") else row.peer / row.ours


def _cell(row):
    if row is None or row.peer is None:
        return figure(row.ours) if row else ""
    lead = f"{figure(_lead(row))}×"
    missed = row.goal and _lead(row) < row.goal
    return f"{figure(row.ours)} / {figure(row.peer)}, {f'**{lead}**' if missed else lead}"


def _print_beside_peers(size, found):
    if not found:
        return
    games = [*dict.fromkeys(game for rows in found.values() for game in rows)]
    _print_header(size, "goal", *map(str.title, games))
    for what, rows in found.items():
        first = next(iter(rows.values()))
        report(f"{what} ({first.unit})", f"{first.goal}×" if first.goal else "", *map(_cell, map(rows.get, games)))


def _print_medians(sizes):
    units = {what: row.unit for found in sizes.values() for what, rows in found.items() for row in rows.values()}
    if not units:
        return
    _print_header("with no peer; the median of the games", *sizes)
    for what, unit in units.items():
        values = ([row.ours for row in found.get(what, {}).values()] for found in sizes.values())
        report(f"{what} ({unit})", *(statistics.median(some) if some else "" for some in values))


def _print_header(*cells):
    print()
    report(*cells)
    print("|---" * len(cells) + "|")


def print_tables(results):
    alone = ("startup", "others")
    for size in reversed(SIZES):
        _print_beside_peers(size, _by_row(results, size, [stage for stage in STAGES if stage not in alone]))
    _print_medians({size: _by_row(results, size, alone) for size in SIZES})


def draw(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    sizes = {size: _by_row(results, size) for size in reversed(SIZES)}
    goals = {
        row.what: row.goal for found in sizes.values() for rows in found.values() for row in rows.values() if row.goal
    }
    axes = Figure((8, 1.2 + 0.27 * len(goals)), layout="constrained").subplots()
    for (size, found), fill in zip(sizes.items(), ("C0", "none"), strict=True):
        points = [(_lead(row), y) for y, what in enumerate(goals) for row in found.get(what, {}).values()]
        axes.plot([x for x, _ in points], [y for _, y in points], "oC0", mfc=fill, label=f"a game's {size} input")
    axes.plot([*goals.values()], range(len(goals)), "|C3", markersize=13, markeredgewidth=2, label="goal")
    axes.axvline(1, color="0.5", linewidth=0.8)
    axes.set(xscale="log", xlabel="phistore's lead over the peer")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(goals)), [what.replace("`", "") for what in goals])
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "phistore"}):
        axes.figure.savefig(path, metadata={"Date": None})
