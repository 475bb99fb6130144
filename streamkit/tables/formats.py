"""A file or a data frame, opened as DuckDB rows and a header. No text is taken for a date or a number."""

import csv
import glob
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import duckdb
import pandas as pd
import pyarrow.parquet
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from streamkit.errors import UserError
from streamkit.storage.files import scratch_folder
from streamkit.tables.delimited import column_key, find_header, open_delimited, open_text
from streamkit.tables.find import JSON, PARQUET, kind_of

TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
FRAME = "The frame"

Opened = tuple[DuckDBPyRelation, list[str]]


class Frame(Protocol):
    """A pandas or polars data frame, or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


@contextmanager
def opened(db: DuckDBPyConnection, source: Path | Frame, wanted: Sequence[str]) -> Iterator[Opened]:
    """The rows and the header, with a plain message for whatever goes wrong until the rows have been read."""
    if not isinstance(source, Path):
        yield _open_frame(db, source, wanted)
        return
    with _refusing(source):
        if kind_of(source) in PARQUET:
            yield _open_parquet(db, source)
        elif kind_of(source) in JSON:
            yield _open_json(db, source)
        else:
            with scratch_folder() as scratch:
                yield open_delimited(db, source, wanted, scratch / "rows.csv")


def header_of(db: DuckDBPyConnection, path: Path, wanted: Sequence[str]) -> list[str]:
    """Read from the file's start alone."""
    with _refusing(path):
        if kind_of(path) in PARQUET:
            return pyarrow.parquet.read_schema(path).names
        if kind_of(path) in JSON:
            return db.read_json(_literal(path), hive_partitioning=False, maximum_depth=1).columns
        with open_text(path) as file:
            return find_header(file, wanted).cells


def read_text(path: Path, size: int = -1) -> str:
    with _refusing(path), open_text(path) as file:
        return file.read(size)


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    if not path.is_file():
        fault = "is a folder, not a table" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {fault}. Give the path of a CSV, Parquet or JSON Lines file.")
    if not path.stat().st_size:
        raise UserError(f"{path} is empty. It needs a header and rows.")
    try:
        yield
    except (duckdb.Error, OSError, EOFError, csv.Error, zlib.error, pyarrow.ArrowException) as error:
        cause = "\n".join(re.split(r"\n\s*Possible (?:fixes|Solution)|\n\n\n", str(error))[0][:500].splitlines()[:6])
        raise UserError(f"{path} cannot be read. {cause}\nRepair the file, or save it again.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV, plain or gzipped, or as Parquet.") from error


def _literal(path: Path) -> str:
    """DuckDB takes every path for a glob."""
    return glob.escape(str(path.absolute()))


def _open_parquet(db: DuckDBPyConnection, path: Path) -> Opened:
    relation = db.read_parquet(_literal(path), hive_partitioning=False)
    # DuckDB reads a pandas or Arrow duration as a bare count of its ticks.
    columns = [
        f"#{number} / {TICKS_A_DAY[field.type.unit]}" if pyarrow.types.is_duration(field.type) else f"#{number}"
        for number, field in enumerate(pyarrow.parquet.read_schema(path), 1)
    ]
    return relation.select(", ".join(columns)), relation.columns


def _open_json(db: DuckDBPyConnection, path: Path) -> Opened:
    """The first reading finds the keys. Its types would round long ids and guess the order of dates."""
    pattern = _literal(path)
    found = db.read_json(pattern, hive_partitioning=False, sample_size=-1, maximum_depth=3)
    columns = {name: _as_text(kind) for name, kind in zip(found.columns, found.types, strict=True)}
    if list(columns) == ["json"]:
        return found, []
    return db.read_json(pattern, hive_partitioning=False, columns=columns), found.columns


def _as_text(kind: Any) -> str:
    if kind.id == "struct":
        return str(duckdb.struct_type({name: duckdb.sqltype("VARCHAR") for name, _ in kind.children}))
    if kind.id == "list":
        return f"{_as_text(kind.children[0][1])}[]"
    return "MAP(VARCHAR, VARCHAR)" if kind.id == "map" else "VARCHAR"


def _open_frame(db: DuckDBPyConnection, frame: Frame, wanted: Sequence[str]) -> Opened:
    if isinstance(frame, pd.DataFrame):
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        parts = [*frame.items(), *((name, frame.index.get_level_values(name).to_series()) for name in named)]
        header, keys = [str(name) for name, _ in parts], set(map(column_key, wanted))
        # The other columns may hold anything.
        arrays = [_from_pandas(cells) if column_key(str(name)) in keys else None for name, cells in parts]
        table = pyarrow.table({str(n): cells or pyarrow.nulls(len(frame)) for n, cells in enumerate(arrays)})
    else:
        table = pyarrow.table(frame)
        header = table.column_names
    relation = db.from_arrow(table)
    columns = [
        f"epoch(#{number}) / {TICKS_A_DAY['s']}" if kind.id == "interval" else f"#{number}"
        for number, kind in enumerate(relation.types, 1)
    ]
    return relation.select(", ".join(columns)), header


def _from_pandas(cells: pd.Series) -> pyarrow.Array:
    if isinstance(cells.dtype, pd.PeriodDtype):
        return pyarrow.array(cells.dt.to_timestamp())
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _from_pandas(cells.cat.categories.to_series()).take(pyarrow.array(cells.cat.codes, mask=cells.isna()))
    return pyarrow.array(cells.map(_object_as_text, na_action="ignore") if cells.dtype == object else cells)


def _object_as_text(cell: object) -> str:
    if pd.api.types.is_list_like(cell):
        parts = (part for part in cell if pd.isna(part) is not True)  # type: ignore[attr-defined]
        return json.dumps([[] if pd.api.types.is_list_like(part) else str(part) for part in parts])
    return str(cell)
