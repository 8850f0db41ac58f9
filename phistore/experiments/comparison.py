"""`compare` and `report`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from phistore.errors import PhistoreError

if TYPE_CHECKING:
    from phistore.featurestore.store import StoreLike

_CSV_COLUMNS = (
    *("game", "method", "demos", "seed", "status", "score", "normalised", "improvement", "gain"),
    *("held_out_nll", "updates", "policy", "error"),
)


def compare(
    games: str | os.PathLike[str] | Sequence[str],
    *,
    out: str | os.PathLike[str] = "comparison",
    methods: Sequence[str] = ("fourier", "vanilla"),
    demos: Sequence[int] = (10_000,),
    seeds: int = 3,
    episodes: int = 30,
    steps: int | None = None,
    last: int | None = None,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Train, clone and score every game × method × seed. Running it again skips the cells that are done.

    Args:
        games: Datasets' names, or one .toml file, whose settings take the place of the options.
        out: The folder for the results.
        methods: From fourier, vanilla, large, paper, energy, deepmdp, deepmdp-end2end, dbc, dbc-end2end, untrained
            and no-contrastive.
        demos: Numbers of demonstrations, validation included.
        seeds: Draws of the demonstrations.
        episodes: Evaluation episodes for each cell.
        steps: Updates of each encoder. By default, as for train.
        last: How many of the last steps are the teacher's. By default 1,000,000, or what a recording says.
        store: The store.
    """
    from phistore.experiments.cells import run_study
    from phistore.experiments.statistics import summarise
    from phistore.experiments.study import make_study
    from phistore.featurestore.places import local_path
    from phistore.featurestore.store import Store

    names = [os.fspath(games)] if isinstance(games, str | os.PathLike) else [*map(os.fspath, games)]
    path = local_path(names.pop()) if len(names) == 1 and names[0].endswith(".toml") else None
    settings = {
        "games": {name: {} for name in names},
        "methods": {name: {} for name in methods},
        "demos": [*demos],
        "seeds": seeds,
        "episodes": episodes,
        "steps": steps,
        "last": last,
    }
    rows = summarise(run_study(Store(store), make_study(settings, path), local_path(out)))
    return {"out": str(local_path(out)), "rows": rows, "failed": sum(row["failed"] for row in rows)}


def report(results: str | os.PathLike[str] = "comparison", *, store: "StoreLike" = None) -> dict[str, Any]:
    """Write a comparison's results.csv, a self-contained report.html, and its figures. It may still be running.

    Args:
        results: The folder that compare wrote to.
        store: Taken as by every command, but a report needs none.
    """
    import csv
    from importlib.resources import files

    import jinja2

    from phistore.experiments.cells import RESULTS
    from phistore.experiments.figures import figures
    from phistore.experiments.statistics import scored_cells, summarise
    from phistore.featurestore.files import read_json
    from phistore.featurestore.places import local_path

    folder = local_path(results)
    if not (folder / RESULTS).is_file():
        raise PhistoreError(f"{folder / RESULTS} does not exist. Give the folder that was compare's --out.")
    found = read_json(folder / RESULTS)
    cells, rows = scored_cells(found), summarise(found)
    with (folder / "results.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _CSV_COLUMNS, extrasaction="ignore")
        writer.writeheader()
        # Names begin with a letter or digit, and so does this, so no field can be taken for a formula.
        writer.writerows({**cell, "error": f"error: {cell['error']}" if "error" in cell else ""} for cell in cells)
    drawn = [*figures(found, cells, rows)]
    for stem, _, svg in drawn:
        (folder / f"{stem}.svg").write_text(svg, "utf-8")
    template = jinja2.Template(
        files("phistore.experiments").joinpath("report.html").read_text("utf-8"), autoescape=True
    )
    unfinished = [cell for cell in cells if cell["status"] != "done"]
    page = template.render(found, cells=cells, rows=rows, figures=drawn, unfinished=unfinished)
    (folder / "report.html").write_text(page, "utf-8")
    return {"html": str(folder / "report.html"), "csv": str(folder / "results.csv"), "rows": rows}
