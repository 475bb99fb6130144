"""Users' tables, read into DuckDB as text."""

import csv
import glob
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from streamkit.delimited import column_key, open_delimited
from streamkit.errors import UserError

ONE_A_ROW = "Give each value a row of its own: in pandas, `explode` the column, and write JSON with orient='records'."
# What exports write in an empty cell, as SQL.
MISSING = r"'NULL', 'null', 'None', 'NA', 'N/A', 'n/a', '#N/A', '<NA>', '\N'"
TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


@contextmanager
def database(**config: str) -> Iterator[DuckDBPyConnection]:
    """A scratch database that never reaches the network and leaves no file behind."""
    with (
        tempfile.TemporaryDirectory() as spill,
        duckdb.connect(config={"temp_directory": spill, "autoinstall_known_extensions": False, **config}) as db,
    ):
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield db


def first_row(db: DuckDBPyConnection, query: str) -> tuple[Any, ...]:
    """The query's first row, or () where it has none."""
    return next(iter(db.sql(query).limit(1).fetchall()), ())


def read_table(db: DuckDBPyConnection, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> str:
    """Load the named columns of a CSV, Parquet or JSON file, and return the new table's name.

    Names match in any letter case. Cells are trimmed text, or NULL where empty; so is all of a missing optional
    column. Rows keep their order, without the blank ones.
    """
    table = f"table_{uuid.uuid4().hex}"
    with _reading(db, path, required) as (relation, header):
        positions = column_positions(path, header, required, optional)
        for name, position in positions.items():
            if relation.types[position].id in ("list", "array", "struct", "map"):
                raise UserError(f"{path}: column {name!r} holds lists or objects. {ONE_A_ROW}")
        cells = ", ".join(f"{_cell(positions.get(name))} AS {quoted(name)}" for name in (*required, *optional))
        relation.select(cells).create(table)
    db.execute(f"DELETE FROM {table} WHERE coalesce({', '.join(map(quoted, required))}) IS NULL")
    return table


def read_untouched(db: DuckDBPyConnection, path: Path, required: Sequence[str]) -> tuple[str, list[str]]:
    """A new table of every column as the file has it, and the header. Its rowids are those of `read_table`."""
    table = f"table_{uuid.uuid4().hex}"
    with _reading(db, path, required) as (relation, header):
        # pandas saves an unnamed index as such a column.
        kept = {n: name for n, name in enumerate(header, 1) if not name.startswith("__index_level_")}
        relation.select(", ".join(f"#{n} AS column{n}" for n in kept)).create(table)
    return table, list(kept.values())


def column_names(given: str | Sequence[str]) -> list[str]:
    """A list of columns as it is typed: [a, b] or a,b."""
    if not isinstance(given, str):
        return list(given)
    return [name for cell in given.strip("[] ").split(",") if (name := cell.strip(" '\""))]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _reading(
    db: DuckDBPyConnection, path: Path, required: Sequence[str]
) -> Iterator[tuple[DuckDBPyRelation, list[str]]]:
    """`_opened`, with a plain message for whatever goes wrong until the rows have been read."""
    if not path.is_file():
        fault = "is a folder, not a table" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {fault}. Give the path of a CSV, Parquet or JSON Lines file.")
    if not path.stat().st_size:
        raise UserError(f"{path} is empty. It needs a header and rows with the columns {', '.join(required)}.")
    try:
        with _opened(db, path, required) as opened:
            yield opened
    except (duckdb.Error, OSError, EOFError, csv.Error, zlib.error, pyarrow.ArrowException) as error:
        cause = "\n".join(re.split(r"\n\s*Possible (?:fixes|Solution)|\n\n\n", str(error))[0][:500].splitlines()[:6])
        raise UserError(f"{path} cannot be read. {cause}\nRepair the file, or save it again.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV, or as Parquet.") from error


@contextmanager
def _opened(
    db: DuckDBPyConnection, path: Path, required: Sequence[str]
) -> Iterator[tuple[DuckDBPyRelation, list[str]]]:
    """The file's rows and its header."""
    pattern = glob.escape(str(path.absolute()))
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        relation = db.read_parquet(pattern, hive_partitioning=False)
        yield _durations_in_days(relation, path), relation.columns
    elif kind in (".json", ".jsonl", ".ndjson"):
        relation = db.read_json(pattern, hive_partitioning=False, sample_size=-1)
        yield relation, relation.columns
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield open_delimited(db, path, required, Path(scratch) / "rows.csv")


def _durations_in_days(relation: DuckDBPyRelation, path: Path) -> DuckDBPyRelation:
    """DuckDB reads a pandas or Arrow duration as a bare count of its ticks."""
    columns = [
        f"#{number} / {TICKS_A_DAY[field.type.unit]}" if pyarrow.types.is_duration(field.type) else f"#{number}"
        for number, field in enumerate(pyarrow.parquet.read_schema(path), 1)
    ]
    return relation.select(", ".join(columns))


def column_positions(
    path: Path | str, header: list[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    keys = [column_key(name) for name in header]
    if missing := [name for name in required if column_key(name) not in keys]:
        found = ", ".join(repr(name[:40]) for name in header[:30]) or "none"
        raise UserError(
            f"{path} has no column {' or '.join(map(repr, missing))}. Its columns are: {found}.\n"
            f"Name the columns {', '.join(required)} in the header."
        )
    for name in (*required, *optional):
        if keys.count(column_key(name)) > 1:
            raise UserError(f"{path} has more than one column called {name!r}. Rename or remove the others.")
    return {name: keys.index(column_key(name)) for name in (*required, *optional) if column_key(name) in keys}


def _cell(position: int | None) -> str:
    if position is None:
        return "NULL::VARCHAR"
    # Spellings that look alike on the screen are one value.
    text = f"replace(nfc_normalize(#{position + 1}::VARCHAR), chr(160), ' ')"
    return rf"nullif(trim({text}, e' \t\r\n'), '')"
