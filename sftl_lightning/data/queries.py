"""`lightning predict`: a table of queries with their answers, or every series on a schedule."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow

from sftl_lightning.data.files import BATCH_ROWS, DATABASE, file_entries
from sftl_lightning.inference.observation import ANSWER_COLUMNS
from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.stream.entries import TensorColumns
from sftl_lightning.stream.schedules import answer_frames, schedule
from streamkit.console import counted, with_details
from streamkit.errors import UserError
from streamkit.tables.delimited import column_key
from streamkit.tables.read import database, first_row, read_untouched
from streamkit.tables.write import write_frames, write_table


def answer_queries(
    state: Decomposition, path: Path, columns: TensorColumns, time_format: str | None, output: Path
) -> list[str]:
    """Write the answers in the queries' order. Returns lines for the console."""
    with database(**DATABASE) as db:
        untouched, header = read_untouched(db, path, columns.names(with_value=False))
        if taken := [name for name in header if column_key(name) in ANSWER_COLUMNS]:
            raise UserError(f"{path} has a column {taken[0]!r}, as the answers will. Rename or remove it.")
        queries, left_out = file_entries(db, path, columns, time_format, with_value=False)
        answers, unseen = (
            np.full((len(ANSWER_COLUMNS), first_row(db, f"SELECT count(*) FROM {untouched}")[0]), np.nan),
            0,
        )
        for start in range(0, len(queries), BATCH_ROWS):
            entries = queries.read(start, start + BATCH_ROWS)
            answers[:, entries.records["row"]] = state.predict(entries)
            unseen += state.factors.count_unseen(entries)
        if not (answered := np.count_nonzero(~np.isnan(answers[0]))):
            raise UserError(f"{path} has no queries. Each row needs {', '.join(columns.names(with_value=False))}.")
        rows = db.sql(f"FROM {untouched}").to_arrow_reader(BATCH_ROWS)
        fields = [field.with_name(name) for field, name in zip(rows.schema, header, strict=True)]
        schema = pyarrow.schema([*fields, *((name, pyarrow.float64()) for name in ANSWER_COLUMNS)])
        write_table(output, schema, _joined(rows, answers, schema))
    details = counted({"name an object that was never seen, and are answered from the others.": unseen})
    details += [f"{words} have no answer." for words in counted(left_out)]
    return [*with_details(f"Answered {answered:,} queries from {path}.", *details), f"Predictions: {output}"]


def answer_schedule(state: Decomposition, horizon: str | None, grid: str | None, output: Path) -> list[str]:
    asked = schedule(state, horizon, grid, "--")
    write_frames(output, answer_frames(state, asked))
    return [
        f"Wrote {asked.counts.sum():,} rows for {np.count_nonzero(asked.counts):,} series.",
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
