"""A user's file as entries, a part at a time. The file need not fit in memory."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from sftl_lightning.data.cleaning import Cleaner, value_reading
from sftl_lightning.data.sorted_entries import SortedEntries
from sftl_lightning.data.table import VARIABLE, TensorTable
from sftl_lightning.stream.entries import record_type
from streamkit.errors import require
from streamkit.tables.database import database, first_row
from streamkit.tables.names import listed, quoted
from streamkit.tables.read import Source, headers_of, origin_of, read_table
from streamkit.tables.time_parts import parse_time, time_name

BATCH_ROWS = 2**18
FIX = "Name the table's own columns with --data.modes '[COL, ...]' --data.time COL --data.value COL."
# DuckDB spills to a temporary folder past its memory limit. Each column that it fills needs room of its own.
MEGABYTES, MEGABYTES_A_COLUMN, MOST_COLUMNS = 600, 2, 5000


class Read(NamedTuple):
    entries: SortedEntries
    left_out: Counter[str]
    notes: list[str]


def tensor_database() -> AbstractContextManager[DuckDBPyConnection]:
    return database(threads=2, memory_limit=f"{MEGABYTES}MB")


def make_room(db: DuckDBPyConnection, columns: int, origin: str) -> None:
    require(columns <= MOST_COLUMNS, f"The number of columns in {origin}", columns, f"at most {MOST_COLUMNS:,}")
    db.execute(f"SET memory_limit = '{MEGABYTES + MEGABYTES_A_COLUMN * columns}MB'")


def file_entries(db: DuckDBPyConnection, source: Source, given: TensorTable, with_value: bool = True) -> Read:
    """Its complete rows, and the others' counts. Without `with_value` they are queries, of modes and times."""
    header = headers_of(db, source, given.keys, given.layout) if given.has_patterns else []
    columns, variables = given.columns, given.value_columns(header, origin := origin_of(source))
    measured, texts = variables * with_value, [*given.modes, *["split"] * with_value]
    make_room(db, len(variables), origin)
    # Among many wide files, each may have only some of the variables.
    required, optional = ([], measured) if given.is_wide else (measured, [])
    required, optional = given.keys + required, optional + ["split"] * with_value
    table = read_table(
        db, source, required, optional, fix=FIX, keeps_blank=True, layout=given.layout, measured=measured
    )
    for name in measured:
        table.one_of(name, fix=FIX)
    timed, unit = parse_time(db, table, listed(given.time), given.time_format)
    distinct, places, joins = {VARIABLE: variables}, "", ""
    for n, name in enumerate(texts):
        found = db.sql(f"SELECT DISTINCT {quoted(name)} AS cell FROM {table} WHERE {quoted(name)} NOT NULL")
        cells = found.to_arrow_table()["cell"]
        db.from_arrow(pa.table({"cell": cells, "place": np.arange(len(cells))})).create(own := f"{table}_cells{n}")
        distinct[name] = cells.to_pylist()
        places += f", coalesce({own}.place, -1)"
        joins += f" LEFT JOIN {own} ON rows.{quoted(name)} = {own}.cell"
    cell, value = f"rows.{quoted(variables[0])}" if with_value else "NULL", "0"
    if given.is_wide:
        cell = f"unnest([{', '.join(f'rows.{quoted(name)}' for name in measured)}])" if with_value else cell
        places, texts = f"{places}, unnest({list(range(len(variables)))})", [*texts, VARIABLE]
    if with_value:
        table.numbers |= {columns.value} if table.numbers >= {*measured} else set()
        value = value_reading(db, table, columns.value, f"(SELECT {cell} AS cell FROM {table} AS rows)", "cell")
    time = f"coalesce(rows.{quoted(time_name(listed(given.time)))}::DOUBLE, 'nan')"
    rows = f"SELECT source_row, {time}, {cell} AS cell{places} FROM {timed} AS rows{joins}"
    cleaner, writer = Cleaner(given, distinct, origin), db.cursor()
    writer.from_arrow(_as_table(np.empty(0, record_type(len(columns.modes))))).create(complete := f"{table}_complete")
    for batch in db.sql(f"SELECT * REPLACE (({value})::DOUBLE AS cell) FROM ({rows})").to_arrow_reader(BATCH_ROWS):
        numbers, times, values, *coded = map(np.asarray, batch.columns)
        records = cleaner.complete(numbers, times, values, dict(zip(texts, coded, strict=True)))
        writer.from_arrow(_as_table(records)).insert_into(complete)

    def cell_at(row: int, place: int) -> tuple[str, object]:
        written = f"SELECT {quoted(variables[place])} FROM {table} WHERE rowid = {row}"
        return table.place(row, variables[place]), first_row(db, written)[0]

    names = cleaner.finish(cell_at)
    db.execute(f"DROP TABLE {table}")
    codes = ", ".join(f"code{n}" for n in range(len(names)))
    batches = db.sql(f"FROM {complete} ORDER BY time, split, {codes}, value, row").to_arrow_reader(BATCH_ROWS)
    parts = (cleaner.renumbered(_as_records(batch, len(names))) for batch in batches)
    return Read(SortedEntries(names, parts, unit, origin, table.first_rows), cleaner.left_out, table.notes)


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
