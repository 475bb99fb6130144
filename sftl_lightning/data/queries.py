"""`lightning predict`: a table of queries with their answers, or every series on a schedule."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from sftl_lightning.data.answers import AnswerColumns, widened
from sftl_lightning.data.codes import require_no_code
from sftl_lightning.data.files import BATCH_ROWS, file_entries, make_room, tensor_database
from sftl_lightning.data.sorted_entries import SortedEntries
from sftl_lightning.data.table import VARIABLE, TensorTable
from sftl_lightning.inference.observation import ANSWER_COLUMNS
from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.stream.entries import Entries
from sftl_lightning.stream.schedules import answer_frames, schedule
from streamkit.console import counted, with_details
from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.find import find_files
from streamkit.tables.names import column_key, listed
from streamkit.tables.read import read_untouched
from streamkit.tables.write import write_frames, write_table


def answer_queries(state: Decomposition, path: Path, given: TensorTable, output: Path) -> list[str]:
    """Write the answers in the queries' order. Returns lines for the console."""
    files, known = find_files(path), variables_of(state)
    with tensor_database() as db:
        make_room(db, len(known) * given.is_wide, str(path))
        untouched, header = read_untouched(db, files, given.modes, given.keys + listed(given.value), given.layout)
        table, (count,) = given.for_queries(header, known), first_row(db, f"SELECT count(*) FROM ({untouched})")
        answers = AnswerColumns.of(table, ANSWER_COLUMNS, header, count, str(path))
        (queries, left_out, _), unseen = file_entries(db, files, table, with_value=False), 0
        if not len(queries):
            raise UserError(f"{path} has no queries. Each row needs {', '.join(table.keys)}.")
        for entries in _in_batches(queries):
            answers.put(entries, state.predict(entries))
            unseen += state.factors.count_unseen(entries)
        measured = file_entries(db, files, present).entries if (present := table.measured_in(header)) else None
        if measured:
            require_no_code(measured.sample(), table.layout)
        filled = answers.filled(_in_batches(measured) if measured else [])
        added = filled | dict(zip(answers.names, answers.cells, strict=True))
        replaced = set(map(column_key, filled))
        kept = {f"#{n}": name for n, name in enumerate(header, 1) if column_key(name) not in replaced}
        rows = db.sql(untouched).select(", ".join(kept)).to_arrow_reader(BATCH_ROWS)
        fields = [field.with_name(name) for field, name in zip(rows.schema, kept.values(), strict=True)]
        schema = pyarrow.schema([*fields, *((name, pyarrow.float64()) for name in added)])
        write_table(output, schema, _joined(rows, list(added.values()), schema))
    details = counted({"name an object that was never seen, and are answered from the others.": unseen})
    details += [f"{words} have no answer." for words in counted(left_out)]
    return [*with_details(f"Answered {len(queries):,} queries from {path}.", *details), f"Predictions: {output}"]


def answer_schedule(state: Decomposition, options: Mapping[str, Any], given: TensorTable, output: Path) -> list[str]:
    asked = schedule(state, options["horizon"], options["grid"], "--")
    frames, count = answer_frames(state, asked), int(asked.counts.sum())
    write_frames(output, [widened(frames, count, state.columns, given)] if options["wide"] else frames)
    what = "answers" if options["wide"] else "rows"
    return [f"Wrote {count:,} {what} for {np.count_nonzero(asked.counts):,} series.", f"Predictions: {output}"]


def variables_of(state: Decomposition) -> list[str]:
    return list(state.factors.names(VARIABLE)) if VARIABLE in state.columns.modes else []


def _in_batches(entries: SortedEntries) -> Iterator[Entries]:
    return (entries.read(start, start + BATCH_ROWS) for start in range(0, len(entries), BATCH_ROWS))


def _joined(
    rows: pyarrow.RecordBatchReader, answers: list[np.ndarray], schema: pyarrow.Schema
) -> Iterator[pyarrow.RecordBatch]:
    start = 0
    for batch in rows:
        added = [pyarrow.array(column[start : start + len(batch)], from_pandas=True) for column in answers]
        yield pyarrow.record_batch([*batch.columns, *added], schema=schema)
        start += len(batch)
