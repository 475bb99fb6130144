"""`lightning predict`: a table of queries in, and the same table with `mean` and `std` out."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow

from sftl_lightning.data.entries import Columns, Entries
from sftl_lightning.data.typed_table import BATCH_ROWS, DATABASE, read_typed, sorted_records
from sftl_lightning.decomposition import Decomposition
from streamkit.errors import UserError
from streamkit.tables.delimited import column_key
from streamkit.tables.read import database, first_row, read_untouched
from streamkit.tables.write import write_table

ADDED = ("mean", "std")


def answer_queries(
    state: Decomposition, path: Path, columns: Columns, time_format: str | None, output: Path
) -> list[str]:
    """Write the answers in the queries' order. Returns lines for the console."""
    with database(**DATABASE) as db:
        untouched, header = read_untouched(db, path, columns.names(with_value=False))
        if taken := [name for name in header if column_key(name) in ADDED]:
            raise UserError(f"{path} has a column {taken[0]!r}, as the answers will. Rename or remove it.")
        table = read_typed(db, path, columns, time_format, with_value=False)
        answers, unseen = np.full((2, first_row(db, f"SELECT count(*) FROM {untouched}")[0]), np.nan), 0
        names, batches = sorted_records(db, table)
        for records in batches:
            entries = Entries(names, records, table.time_unit, table.origin)
            answers[:, records["row"]] = state.predict(entries)
            unseen += state.count_unseen(entries)
        if not (answered := np.count_nonzero(~np.isnan(answers[0]))):
            raise UserError(f"{path} has no queries. Each row needs {', '.join(columns.names(with_value=False))}.")
        rows = db.sql(f"FROM {untouched}").to_arrow_reader(BATCH_ROWS)
        fields = [field.with_name(name) for field, name in zip(rows.schema, header, strict=True)]
        schema = pyarrow.schema([*fields, *((name, pyarrow.float64()) for name in ADDED)])
        write_table(output, schema, _joined(rows, answers, schema))
    return [
        f"Answered {answered:,} queries from {path}.",
        *([f"  {unseen:,} name an object that was never seen, and rest on its prior."] if unseen else []),
        *(f"  {count:,} {reason} have no answer." for reason, count in table.left_out.items()),
        f"Predictions: {output}",
    ]


def _joined(
    rows: pyarrow.RecordBatchReader, answers: np.ndarray, schema: pyarrow.Schema
) -> Iterator[pyarrow.RecordBatch]:
    start = 0
    for batch in rows:
        added = [pyarrow.array(column[start : start + len(batch)], from_pandas=True) for column in answers]
        yield pyarrow.record_batch([*batch.columns, *added], schema=schema)
        start += len(batch)
