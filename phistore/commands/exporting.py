"""`export`, and the signature of a Reverb table that it can fill."""

import os
from typing import TYPE_CHECKING, Any, Literal

from phistore.commands.browsing import chosen_rows
from phistore.errors import PhistoreError, require_range

if TYPE_CHECKING:
    from phistore.featurestore.dataset import Dataset
    from phistore.featurestore.store import StoreLike
    from phistore.featurestore.table import Table
    from phistore.pipelines.reverb_tables import Items


def export(
    source: "str | Dataset | Table",
    path: str | os.PathLike[str] | None = None,
    *,
    column: Literal["embedding", "phi", "state", "action", "reward"] | None = None,
    features: int | None = None,
    last: int | None = None,
    selection: str | None = None,
    overwrite: bool = False,
    reverb: str | None = None,
    reverb_table: str | None = None,
    sequence: int | None = None,
    append: bool = False,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Write rows to a .parquet file, one column of them to an .npy file, or transitions to a Reverb server.

    Args:
        source: A dataset or a table. From Python, also any view of one.
        path: The file to write; its ending chooses the format.
        column: What to write; Parquet has the per-row columns beside it. By default a table's embedding, and for
            .npy a dataset's states. Reverb gets phi, or a dataset's states.
        features: Only the first N columns of phi.
        last: Only the last N steps.
        selection: Only the rows of a saved selection.
        overwrite: Replace the file if it exists, or empty the Reverb table first.
        reverb: In place of a file, HOST:PORT of your Reverb server.
        reverb_table: The table to fill, if the server has several.
        sequence: Give Reverb sequences of N steps in place of transitions.
        append: Add to a Reverb table that already has items.
        store: The store.
    """
    from phistore.featurestore.export import export_rows
    from phistore.featurestore.pictures import check_target

    if reverb is not None and path is None:
        from phistore.pipelines.reverb_tables import fill

        items = _items(chosen_rows(source, store, last, selection), column, features, sequence)
        name, count = fill(items, reverb, reverb_table, append, overwrite)
        return {"server": reverb, "table": name, "items": count}
    if path is None or reverb is not None:
        raise PhistoreError("Give either a file to write, or --reverb HOST:PORT.")
    if reverb_table or sequence or append:
        raise PhistoreError("--reverb-table, --sequence and --append are for --reverb.")
    target = check_target(path, ".parquet", ".npy")
    if target.exists() and not overwrite:
        raise PhistoreError(f"{target} exists. Choose another path, or pass --overwrite.")
    rows = chosen_rows(source, store, last, selection)
    export_rows(rows, target, column, features)
    return {"path": str(target), "rows": len(rows), "bytes": target.stat().st_size}


def reverb_signature(
    source: "str | Dataset | Table",
    *,
    column: Literal["embedding", "phi", "state"] | None = None,
    features: int | None = None,
    sequence: int | None = None,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """The `signature` to make a Reverb table with, for `export` with the same options."""
    return _items(chosen_rows(source, store), column, features, sequence).signature()


def _items(rows: "Dataset | Table", column: str | None, features: int | None, sequence: int | None) -> "Items":
    from phistore.featurestore.export import narrowed
    from phistore.pipelines.reverb_tables import Items

    require_range("--sequence", sequence, 1, 10_000)
    return Items(*narrowed(rows, column, features), sequence)
