"""A user's file as typed rows in DuckDB, and those as entries. The file need not fit in memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from sftl_lightning.data.entries import Columns, Names, coded_names, not_finite, record_type
from streamkit.tables.numbers import number_reading
from streamkit.tables.read import MISSING, first_row, quoted, read_table
from streamkit.tables.splits import SPLIT_CASES, Split, has_splits
from streamkit.tables.times import parse_times

BATCH_ROWS = 2**18
# DuckDB spills to a temporary folder past this.
DATABASE = {"memory_limit": "600MB", "threads": "2"}


@dataclass
class TypedTable:
    """The database's table `typed` has `row`, `time`, `split`, `value`, and the text columns `mode0`, `mode1`, ….

    It holds only complete rows.
    """

    modes: list[str]
    time_unit: str
    origin: str
    left_out: Counter[str]


def read_typed(
    db: DuckDBPyConnection, path: Path, columns: Columns, time_format: str | None, with_value: bool = True
) -> TypedTable:
    """Without `with_value` the rows are queries, and only their modes and times are read."""
    table = read_table(db, path, columns.names(with_value), ["split"] if with_value else [])
    origin = str(path)
    time, value, split, number = quoted(columns.time), "'0'", str(Split.TRAIN.value), "0.0"
    if with_value:
        value, where = quoted(columns.value), f"{origin}: column {columns.value!r}"
        number = number_reading(
            db, table.name, value, where, "Save the values with a decimal point and no thousands marks."
        )
        found = db.sql(f"SELECT DISTINCT lower(split) FROM {table} ORDER BY ALL").fetchall()
        split = f"CASE lower(split) {SPLIT_CASES} END" if has_splits((name for (name,) in found), origin) else split
    timed, unit = parse_times(db, table, columns.time, time_format)
    modes = ", ".join(f"{quoted(name)} AS mode{n}" for n, name in enumerate(columns.modes))
    unnamed = " OR ".join(f"{quoted(name)} IS NULL" for name in columns.modes)
    db.execute(f"""
        CREATE TABLE typed AS
        SELECT source_row AS row, {time} AS time, ({split})::TINYINT AS split, ({number})::DOUBLE AS value, {modes},
            CASE WHEN {value} IS NULL OR {value} IN ({MISSING}) THEN 'a value'
                WHEN {time} IS NULL THEN 'a time' WHEN {unnamed} THEN 'an object' END AS lacks
        FROM {timed}""")
    lacking = db.sql("SELECT lacks, count(*) FROM typed WHERE lacks NOT NULL GROUP BY ALL ORDER BY ALL").fetchall()
    db.execute("DELETE FROM typed WHERE lacks NOT NULL")
    count, row = first_row(db, "SELECT count(*), min(row) FROM typed WHERE NOT coalesce(isfinite(value), false)")
    if count:
        (cell,) = first_row(db, f"SELECT {value} FROM {table} WHERE rowid = {row}")
        raise not_finite(f"{origin}, data row {row + 1}", columns.value, cell, count)
    db.execute(f"DROP TABLE {table}")
    return TypedTable(columns.modes, unit, origin, Counter({f"rows without {what}": n for what, n in lacking}))


def sorted_records(db: DuckDBPyConnection, table: TypedTable) -> tuple[dict[str, Names], Iterator[NDArray[np.void]]]:
    """Each mode's names, and batches of records in the order of `Entries`."""
    names, count = {}, len(table.modes)
    for n, mode in enumerate(table.modes):
        cells = db.sql(f"SELECT DISTINCT mode{n} AS cell FROM typed").to_arrow_table()["cell"]
        names[mode], places = coded_names(cells.to_pylist())
        db.from_arrow(pyarrow.table({f"mode{n}": cells, f"code{n}": places.astype(np.int32)})).create(f"names{n}")
    codes = ", ".join(f"code{n}" for n in range(count))
    joins = " ".join(f"JOIN names{n} USING (mode{n})" for n in range(count))
    query = f"SELECT row, time, split, value, {codes} FROM typed {joins} ORDER BY time, split, {codes}, value, row"
    return names, (_records(batch, count) for batch in db.sql(query).to_arrow_reader(BATCH_ROWS))


def _records(batch: pyarrow.RecordBatch, modes: int) -> NDArray[np.void]:
    records = np.empty(len(batch), record_type(modes))
    for field in ("row", "time", "split", "value"):
        records[field] = batch[field].to_numpy()
    for n in range(modes):
        records["codes"][:, n] = batch[f"code{n}"].to_numpy()
    return records
