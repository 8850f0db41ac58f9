"""Writing rows to Parquet and .npy, a block at a time."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from phistore.errors import PhistoreError
from phistore.featurestore.column import Column
from phistore.featurestore.files import writing
from phistore.featurestore.rows import STEP_COLUMNS, Rows
from phistore.featurestore.shards import arrow_column
from phistore.featurestore.table import Table
from phistore.progress import bar


def narrowed(rows: Rows, name: str | None, features: int | None) -> tuple[Rows, str | None]:
    """The view that has the column asked for, and that column's name."""
    if features is None:
        return rows.dataset if name == "state" and isinstance(rows, Table) else rows, name
    if not isinstance(rows, Table) or name not in (None, "phi"):
        raise PhistoreError("--features applies to a table's phi.")
    return rows.prefix(features), "phi"


def export_rows(rows: Rows, path: Path, name: str | None, features: int | None) -> None:
    rows, name = narrowed(rows, name, features)
    name = name or ("embedding" if isinstance(rows, Table) else "state" if path.suffix == ".npy" else "action")
    column = rows.column(name) if name in STEP_COLUMNS else rows.observation(name)[1]
    size, free = len(rows) * column.row_bytes, shutil.disk_usage(path.parent).free
    if size > free:
        raise PhistoreError(f"{path} would take {size / 1e9:,.1f} GB, and its disk has {free / 1e9:,.1f} GB free.")
    with writing(path) as file, bar("export", len(rows), "rows") as progress:
        if path.suffix == ".npy":
            np.lib.format.write_array_header_1_0(
                file, {"descr": column.dtype.str, "fortran_order": False, "shape": column.shape}
            )
            for block in column.scan():
                file.write(block.data)
                progress.update(len(block))
            return
        columns = {"row": rows.row, **{key: getattr(rows, key) for key in STEP_COLUMNS}, name: column}
        step = max(1, (32 << 20) // max(column.row_bytes, 64))
        schema = _batch(columns, slice(0)).schema
        with pq.ParquetWriter(file, schema, use_dictionary=False, write_statistics=["row", *STEP_COLUMNS]) as writer:
            for start in range(0, len(rows), step):
                writer.write_batch(batch := _batch(columns, slice(start, start + step)))
                progress.update(len(batch))


def _batch(columns: dict[str, Column], rows: slice) -> pa.RecordBatch:
    """float16 is widened, since many Parquet readers do not know it."""
    values = {name: column[rows] for name, column in columns.items()}
    return pa.record_batch(
        {k: arrow_column(v.astype(np.float32) if v.dtype == np.float16 else v) for k, v in values.items()}
    )
