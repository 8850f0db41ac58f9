"""Exact nearest neighbours in a table, in one pass of bounded memory."""

import numpy as np

from phistore.featurestore.spans import Spans
from phistore.featurestore.table import Table
from phistore.progress import bar
from phistore.spec import Json

_BLOCK = 4096


def nearest(table: Table, row: int, count: int, same_episode: bool) -> list[Json]:
    """By distance between embeddings, which orders states just as the kernel that phi approximates does."""
    here = np.array([row])
    query = table.gatherer("embedding")(here)[0].astype(np.float32)
    own = Spans(here, here + 1) if same_episode else table.episode_table.spans(table.gatherer("episode")(here))
    others = table.within(Spans(np.r_[0, own.stops], np.r_[own.starts, table.artifact.details["steps"]]))
    rows, squares = np.zeros(0, np.int64), np.zeros(0, np.float32)
    with bar("neighbours", len(others), "rows") as progress:
        for block, embedding in zip(others.row.scan(_BLOCK), others.embedding.scan(_BLOCK), strict=True):
            gaps = embedding - query
            rows, squares = np.r_[rows, block], np.r_[squares, np.einsum("ik,ik->i", gaps, gaps)]
            best = np.argsort(squares, kind="stable")[:count]
            rows, squares = rows[best], squares[best]
            progress.update(len(block))
    columns = (rows, table.gatherer("episode")(rows), np.sqrt(squares), np.exp(-squares / (2 * len(query))))
    found = zip(*(column.tolist() for column in columns), strict=True)
    return [dict(zip(("row", "episode", "distance", "kernel"), one, strict=True)) for one in found]
