"""A user's file as entries, a part at a time. The file need not fit in memory."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from sftl_lightning.data.cleaning import Cleaner, value_reading
from sftl_lightning.data.sorted_entries import SortedEntries
from sftl_lightning.stream.entries import TensorColumns, record_type
from streamkit.tables.read import first_row, quoted, read_table
from streamkit.tables.times import parse_times

BATCH_ROWS = 2**18
# DuckDB spills to a temporary folder past this.
DATABASE = {"memory_limit": "600MB", "threads": "2"}


def file_entries(
    db: DuckDBPyConnection, path: Path, columns: TensorColumns, time_format: str | None, with_value: bool = True
) -> tuple[SortedEntries, Counter[str]]:
    """Its complete rows, and the others' counts. Without `with_value` they are queries, of modes and times."""
    table, origin = read_table(db, path, columns.names(with_value), ["split"] * with_value), str(path)
    value = value_reading(db, table.name, columns.value, origin) if with_value else "0"
    timed, unit = parse_times(db, table, columns.time, time_format)
    distinct, places, joins = {}, "", ""
    for n, name in enumerate(texts := [*columns.modes, *["split"] * with_value]):
        found = db.sql(f"SELECT DISTINCT {quoted(name)} AS cell FROM {table} WHERE {quoted(name)} NOT NULL")
        cells = found.to_arrow_table()["cell"]
        db.from_arrow(pa.table({"cell": cells, "place": np.arange(len(cells))})).create(f"cells{n}")
        distinct[name] = cells.to_pylist()
        places += f", coalesce(cells{n}.place, -1)"
        joins += f" LEFT JOIN cells{n} ON rows.{quoted(name)} = cells{n}.cell"
    typed = f"SELECT *, ({value})::DOUBLE AS {table}_value FROM {timed}"
    numbers = f"source_row, coalesce(rows.{quoted(columns.time)}::DOUBLE, 'nan'), {table}_value"
    cleaner, writer = Cleaner(columns, distinct, origin), db.cursor()
    writer.from_arrow(_as_table(np.empty(0, record_type(len(columns.modes))))).create("complete")
    for batch in db.sql(f"SELECT {numbers}{places} FROM ({typed}) AS rows{joins}").to_arrow_reader(BATCH_ROWS):
        rows, times, values, *own = map(np.asarray, batch.columns)
        records = cleaner.complete(rows, times, values, dict(zip(texts, own, strict=True)))
        writer.from_arrow(_as_table(records)).insert_into("complete")
    written = f"SELECT {quoted(columns.value)} FROM {table} WHERE rowid = "
    names = cleaner.finish(lambda row: first_row(db, written + str(row))[0])
    db.execute(f"DROP TABLE {table}")
    codes = ", ".join(f"code{n}" for n in range(len(names)))
    batches = db.sql(f"FROM complete ORDER BY time, split, {codes}, value, row").to_arrow_reader(BATCH_ROWS)
    parts = (cleaner.renumbered(_as_records(batch, len(names))) for batch in batches)
    return SortedEntries(names, parts, unit, origin), cleaner.left_out


def _columns(records: NDArray[np.void]) -> dict[str, np.ndarray]:
    codes = {f"code{n}": own for n, own in enumerate(records["codes"].T)}
    return {field: records[field] for field in ("row", "time", "split", "value")} | codes


def _as_table(records: NDArray[np.void]) -> pa.Table:
    return pa.table({name: column.copy() for name, column in _columns(records).items()})


def _as_records(batch: pa.RecordBatch, modes: int) -> NDArray[np.void]:
    records = np.empty(len(batch), record_type(modes))
    for name, column in _columns(records).items():
        column[:] = batch[name]
    return records
