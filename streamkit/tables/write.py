"""Results written as tables, so that a spreadsheet keeps users' text as text."""

import csv
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.compute as pc
import pyarrow.parquet

from streamkit.errors import UserError
from streamkit.storage.files import replacing

FORMULA, SIGNED_NUMBER = "^[-=+@\t\r]", r"^[+-][\d.,]+([eE][+-]?\d+)?$"


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows under the union of their keys."""
    rows = list(rows)
    texts = list({cell for row in rows for cell in row.values() if isinstance(cell, str)})
    safe = dict(zip(texts, _never_formulas(pyarrow.array(texts, pyarrow.string())).to_pylist(), strict=True))
    rows = [{key: safe[cell] if isinstance(cell, str) else cell for key, cell in row.items()} for row in rows]
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def write_table(path: Path, schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch]) -> None:
    """Write CSV or Parquet, a batch at a time."""
    try:
        with replacing(path) as partial:
            (_write_csv_batches if path.suffix.lower() == ".csv" else _write_parquet)(partial, schema, batches)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Choose another --output.") from error


def write_frames(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """The same, from frames with the same columns."""
    batches = (pyarrow.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata() for frame in frames)
    first = next(batches)
    write_table(path, first.schema, (own for table in chain([first], batches) for own in table.to_batches()))


def without_dictionaries(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    columns = [own.dictionary_decode() if pyarrow.types.is_dictionary(own.type) else own for own in batch.columns]
    return pyarrow.record_batch(columns, batch.schema.names)


def _write_parquet(path: Path, schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch]) -> None:
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(without_dictionaries(batch).cast(schema))


def _write_csv_batches(path: Path, schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch]) -> None:
    """Arrow's own writer would quote every text, and spell out a dictionary's values again for each row."""
    with path.open("wb") as file:
        file.write(",".join(_csv_cells(pyarrow.array(schema.names)).to_pylist()).encode() + b"\n")
        for batch in batches:
            lines = pc.binary_join_element_wise(*map(_csv_cells, batch.columns), ",", null_handling="replace")
            text = pc.binary_join(pyarrow.ListArray.from_arrays([0, len(lines)], lines), "\n")
            file.writelines([text[0].as_buffer(), b"\n"])


def _csv_cells(cells: pyarrow.Array) -> pyarrow.Array:
    if pyarrow.types.is_dictionary(cells.type):
        return _csv_cells(cells.dictionary).take(cells.indices)
    if pyarrow.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if pyarrow.types.is_floating(cells.type) or pyarrow.types.is_integer(cells.type):
        return cells.cast(pyarrow.string())
    if pyarrow.types.is_timestamp(cells.type) or pyarrow.types.is_large_string(cells.type):
        cells = cells.dictionary_encode()
        return _csv_texts(cells.dictionary).take(cells.indices)
    return _csv_texts(cells)


def _csv_texts(cells: pyarrow.Array) -> pyarrow.Array:
    if not pyarrow.types.is_string(cells.type):
        cells = pyarrow.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pyarrow.string())
    cells = _never_formulas(cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[",\r\n]'), quoted, cells)


def _never_formulas(texts: pyarrow.Array) -> pyarrow.Array:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    escaped = pc.replace_substring_regex(texts, FORMULA, r"'\0")
    return pc.if_else(pc.match_substring_regex(texts, SIGNED_NUMBER), texts, escaped)
