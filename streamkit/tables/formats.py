"""A file or a data frame, opened as DuckDB rows and a header. No text is taken for a date or a number."""

import csv
import glob
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile

import duckdb
import pyarrow.parquet
from duckdb import DuckDBPyConnection
from python_calamine import CalamineError

from streamkit.errors import UserError
from streamkit.storage.files import scratch_folder
from streamkit.tables.database import is_disk_full
from streamkit.tables.delimited import Opened, find_header, open_delimited, open_text
from streamkit.tables.find import JSON, PARQUET, WORKBOOKS, kind_of
from streamkit.tables.frames import TICKS_A_DAY, Frame, frame_columns, frame_header
from streamkit.tables.layout import Layout
from streamkit.tables.workbooks import chosen_sheets, open_sheet

# Left to itself, DuckDB takes records with varied keys for one column.
EVERY_KEY: Any = {"map_inference_threshold": -1, "field_appearance_threshold": 0.0, "hive_partitioning": False}


def sheets_of(path: Path, wanted: Sequence[str], layout: Layout) -> list[str]:
    """Another file than a workbook has one without a name."""
    with _refusing(path):
        return chosen_sheets(path, wanted, layout) if kind_of(path) in WORKBOOKS else [""]


@contextmanager
def opened(
    db: DuckDBPyConnection, source: Path | Frame, sheet: str, wanted: Sequence[str] | None, layout: Layout
) -> Iterator[Opened]:
    """With a plain message for whatever goes wrong until the rows have been read."""
    if not isinstance(source, Path):
        yield _open_frame(db, source, wanted)
        return
    with _refusing(source, layout.encoding), scratch_folder() as scratch:
        if kind_of(source) in PARQUET:
            yield _open_parquet(db, source)
        elif kind_of(source) in JSON:
            yield _open_json(db, source, layout.encoding, scratch / "rows.json")
        else:
            with _as_lines(source, sheet, layout) as file:
                found = open_delimited(db, file, str(source), wanted or (), layout, scratch / "rows.csv")
            yield found


def header_of(db: DuckDBPyConnection, source: Path | Frame, wanted: Sequence[str], layout: Layout) -> list[str]:
    """Without reading the rows, where that can be done."""
    if not isinstance(source, Path):
        return frame_header(source)
    sheet = sheets_of(source, wanted, layout)[0]
    if kind_of(source) in PARQUET + JSON:
        with opened(db, source, sheet, wanted, layout) as found:
            return found.header
    with _refusing(source, layout.encoding), _as_lines(source, sheet, layout) as file:
        return find_header(file, wanted, layout).cells


def read_text(path: Path, size: int = -1, encoding: str = "utf-8") -> str:
    with _refusing(path, encoding), open_text(path, encoding) as file:
        return file.read(size)


def _as_lines(path: Path, sheet: str, layout: Layout) -> TextIO:
    return open_sheet(path, sheet) if sheet else open_text(path, layout.encoding)


@contextmanager
def _refusing(path: Path, encoding: str = "utf-8") -> Iterator[None]:
    if not path.is_file():
        fault = "is a folder, not a table" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {fault}. Give the path of a CSV, Excel, Parquet or JSON Lines file.")
    if not path.stat().st_size:
        raise UserError(f"{path} is empty. It needs a header and rows.")
    try:
        yield
    except (
        duckdb.Error,
        OSError,
        EOFError,
        csv.Error,
        zlib.error,
        BadZipFile,
        pyarrow.ArrowException,
        CalamineError,
    ) as error:
        if is_disk_full(error):
            raise
        names = " If its header lacks a name, give them all in --data.columns." * ("Number of Columns" in str(error))
        raise UserError(f"{path} cannot be read. {_cause(error)}\nRepair the file, or save it again.{names}") from error
    except UnicodeError as error:
        with open_text(path, "utf-8" if encoding.lower().startswith("utf") else encoding, "replace") as file:
            line = next((number for number, own in enumerate(file, 1) if "\ufffd" in own), 1)
        raise UserError(
            f"{path}, line {line:,}: it is not {encoding.upper()} text.\nGive the file's encoding, such as "
            "--data.encoding cp1252 for Western Windows, or utf-16. Or save it as UTF-8."
        ) from error


def _cause(error: Exception) -> str:
    """Without DuckDB's advice on its own settings, or the name of our copy."""
    text = re.split(r"\n\s*(?:Possible (?:fixes|Solution)|file = )|Try (?:auto-|increasing)", str(error))[0]
    lines = re.sub(r' in file "[^"]*rows\.json"', "", text).replace("Line: \n", "Line: ").splitlines()
    lines = [line[:200] for line in lines if line.strip()]
    return "\n".join(lines if len(lines) <= 5 else [*lines[:3], *lines[-2:]])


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
    return Opened(relation.select(", ".join(columns)), relation.columns)


def _open_json(db: DuckDBPyConnection, path: Path, encoding: str, copy: Path) -> Opened:
    """The first reading finds the keys. Its types would round long ids and guess the order of dates."""
    with open_text(path, encoding) as file, copy.open("w", encoding="utf-8") as rows:
        shutil.copyfileobj(file, rows)
    found = db.read_json(_literal(copy), sample_size=-1, maximum_depth=3, **EVERY_KEY)
    columns = {name: _as_text(kind) for name, kind in zip(found.columns, found.types, strict=True)}
    if list(columns) == ["json"]:
        return Opened(found, [])
    return Opened(db.read_json(_literal(copy), hive_partitioning=False, columns=columns), found.columns)


def _as_text(kind: Any) -> str:
    if kind.id == "struct":
        return str(duckdb.struct_type({name: duckdb.sqltype("VARCHAR") for name, _ in kind.children}))
    if kind.id == "list":
        return f"{_as_text(kind.children[0][1])}[]"
    return "MAP(VARCHAR, VARCHAR)" if kind.id == "map" else "VARCHAR"


def _open_frame(db: DuckDBPyConnection, frame: Frame, wanted: Sequence[str] | None) -> Opened:
    parts = frame_columns(frame, wanted)
    blank = pyarrow.nulls(max((len(own) for _, own in parts if own is not None), default=0))
    relation = db.from_arrow(pyarrow.table({str(n): own or blank for n, (_, own) in enumerate(parts or [("", None)])}))
    columns = [
        f"epoch(#{number}) / {TICKS_A_DAY['s']}" if kind.id == "interval" else f"#{number}"
        for number, kind in enumerate(relation.types, 1)
    ]
    return Opened(relation.select(", ".join(columns)), [name for name, _ in parts])
