"""`select`, `neighbours` and `gif`: looking at what is stored. All work in the base install."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from phistore.errors import PhistoreError, require_range

if TYPE_CHECKING:
    from phistore.featurestore.dataset import Dataset
    from phistore.featurestore.store import StoreLike
    from phistore.featurestore.table import Table


def select(
    source: "str | Dataset | Table",
    *,
    name: str,
    last: int | None = None,
    episodes: Sequence[int] | None = None,
    min_return: float | None = None,
    top: float | None = None,
    sample: int | None = None,
    seed: int = 0,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Save a set of rows, which then means the same states in the dataset and in all its tables.

    The filters apply in the order listed.

    Args:
        source: A dataset or a table. From Python, also any view of one.
        name: The selection's name.
        last: The last N steps.
        episodes: These episodes.
        min_return: Whole episodes with at least this return.
        top: This share of the whole episodes, best first.
        sample: This many single steps, drawn at random.
        seed: Seeds the draw.
        store: The store.
    """
    from phistore.commands.catalogue import summary
    from phistore.featurestore.files import digest, write_arrays
    from phistore.featurestore.job import job
    from phistore.featurestore.names import check_name
    from phistore.featurestore.store import Store

    check_name(name)
    rows = chosen_rows(source, store, last)
    if episodes is not None:
        for number in episodes:
            require_range("An episode's number", number, 0, len(rows.episode_table.row) - 1)
        rows = rows.episodes(episodes)
    if min_return is not None or top is not None:
        rows = rows.by_return(-math.inf if min_return is None else min_return, top=1.0 if top is None else top)
    if sample is not None:
        rows = rows.sample(sample, seed)
    if not len(rows):
        raise PhistoreError(f"No step of {rows.artifact.ref} passes these filters.")
    opened = Store(rows.artifact.root)
    dataset = opened.artifact(rows.artifact.ref.partition(":")[0], "dataset")
    id = digest("selection", dataset.id, rows.spans.starts, rows.spans.stops)
    config = {"last": last, "episodes": episodes, "min_return": min_return, "top": top, "sample": sample, "seed": seed}
    with job(opened, "selection", name, (dataset,), id) as this:
        this.begin()
        write_arrays(this.out / "spans.npz", {"starts": rows.spans.starts, "stops": rows.spans.stops})
        return summary(this.publish(id, config, {"spec": dataset.details["spec"], "steps": len(rows)}))


def neighbours(
    table: "str | Table",
    row: int,
    *,
    count: int = 8,
    same_episode: bool = False,
    picture: str | os.PathLike[str] | None = None,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Find the states nearest to one state, by an exact search over the embeddings.

    Args:
        table: The table. From Python, also any view of one, whose rows are then the candidates.
        row: The state's row in the whole dataset.
        count: How many to find.
        same_episode: Also look in the state's own episode, where its nearest are the steps around it.
        picture: Write the state and its neighbours to this .png file.
        store: The store.
    """
    from phistore.featurestore.nearest import nearest
    from phistore.featurestore.pictures import check_target, write_strip
    from phistore.featurestore.store import Store

    target = check_target(picture, ".png") if picture else None
    rows = Store(store).features(table) if isinstance(table, str) else table
    require_range("The row", row, 0, rows.artifact.details["steps"] - 1)
    require_range("--count", count, 1, 1000)
    found = nearest(rows, row, count, same_episode)
    if target:
        write_strip(target, rows.dataset, [row, *(one["row"] for one in found)])
    return {"row": row, "neighbours": found, **({"picture": str(target)} if target else {})}


def gif(
    source: "str | Dataset | Table", path: str | os.PathLike[str], *, episode: int = -1, store: "StoreLike" = None
) -> dict[str, Any]:
    """Write one logged episode as a GIF.

    Args:
        source: A dataset or a table.
        path: The .gif file to write.
        episode: Its number; negative ones count from the end.
        store: The store.
    """
    from phistore.featurestore.pictures import check_target, write_gif
    from phistore.featurestore.table import Table

    target = check_target(path, ".gif")
    rows = chosen_rows(source, store)
    count = len(rows.episode_table.row)
    require_range("--episode", episode, -count, count - 1)
    steps = (rows.dataset if isinstance(rows, Table) else rows).episodes(episode)
    if not len(steps):
        raise PhistoreError(f"This view has no step of episode {episode}.")
    write_gif(
        target, (frame for start in range(0, len(steps), 256) for frame in steps.frames(slice(start, start + 256)))
    )
    return {"path": str(target), "episode": episode % count, "steps": len(steps)}


def chosen_rows(
    source: "str | Dataset | Table", store: "StoreLike", last: int | None = None, selection: str | None = None
) -> "Dataset | Table":
    from phistore.featurestore.store import Store

    if isinstance(source, str):
        source = Store(store).features(source) if ":" in source else Store(store).dataset(source)
    if selection is not None:
        source = source.select(selection)
    require_range("--last", last, 1)
    return source if last is None else source.last(last)
