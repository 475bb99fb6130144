"""Results written as tables, so that a spreadsheet keeps users' text as text."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet

from streamkit.errors import UserError
from streamkit.files import replacing

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SIGNED_NUMBER = re.compile(r"[+-][\d.,]+([eE][+-]?\d+)?")


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows under the union of their keys. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = [{key: _as_text(cell) if isinstance(cell, str) else cell for key, cell in row.items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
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


def _write_parquet(path: Path, schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch]) -> None:
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv_batches(path: Path, schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(map(_as_text, schema.names))
        for batch in batches:
            frame = pd.DataFrame({n: pd.arrays.ArrowExtensionArray(cells) for n, cells in enumerate(batch.columns)})
            for n in frame.columns[frame.dtypes.map(pd.api.types.is_string_dtype)]:
                risky = frame[n].str.startswith(FORMULA_STARTS, na=False)
                frame.loc[risky, n] = [_as_text(cell) for cell in frame.loc[risky, n]]
            frame.to_csv(file, header=False, index=False, lineterminator="\n")


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not SIGNED_NUMBER.fullmatch(cell) else cell
