"""Users' tables, read into DuckDB as text."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from duckdb import ConstantExpression, DuckDBPyConnection, DuckDBPyRelation

from streamkit.errors import UserError
from streamkit.storage.files import scratch_folder
from streamkit.tables.delimited import column_key
from streamkit.tables.find import PICKLE, columns_in_names, common_path, kind_of
from streamkit.tables.formats import FRAME, Frame, header_of, opened
from streamkit.tables.ids import ENDING, WHOLE_AS_FLOAT

ONE_A_ROW = "Give each value a row of its own: in pandas, `explode` the column, and write JSON with orient='records'."
# What exports write in an empty cell, as SQL.
MISSING = r"'NULL', 'null', 'None', 'NA', 'N/A', 'n/a', '#N/A', '<NA>', '\N'"
# The same, in a column of names: NA, N/A and None may be real ones.
NO_LABEL = r"'NULL', 'null', 'NaN', 'nan', '#N/A', '<NA>', '\N'"
LISTS, OBJECTS = ("list", "array"), ("struct", "map")


@dataclass
class TextTable:
    """A table of text in the database, which SQL can name as `{table}`."""

    origin: str
    """The file or folder, for messages."""
    name: str = field(default_factory=lambda: f"table_{uuid.uuid4().hex}")
    header: list[str] = field(default_factory=list)
    """All the columns of its last file."""
    first_rows: dict[str, int] = field(default_factory=dict)
    """The rowid at which each file starts."""

    def __str__(self) -> str:
        return self.name

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def one_of(self, *columns: str) -> str:
        """The first of these names, which layouts have used for one column, that the file has."""
        if found := next(filter(self.has, columns), None):
            return found
        raise _no_column(self.origin, columns, self.header, "Give the file with its own header.")

    def place(self, rowid: int) -> tuple[str, int]:
        """The row's file, and its number there."""
        file, first = next((part for part in reversed(self.first_rows.items()) if part[1] <= rowid), (self.origin, 0))
        return file, rowid - first + 1


@contextmanager
def database(**config: str) -> Iterator[DuckDBPyConnection]:
    """A scratch database that never reaches the network and leaves no file behind."""
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, **config}
    with scratch_folder() as spill, duckdb.connect(config={"temp_directory": str(spill), **settings}) as db:
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield db


def first_row(db: DuckDBPyConnection, query: str) -> tuple[Any, ...]:
    """The query's first row, or () where it has none."""
    return next(iter(db.sql(query).limit(1).fetchall()), ())


def read_table(
    db: DuckDBPyConnection,
    source: Path | list[Path] | Frame,
    required: Sequence[str],
    optional: Sequence[str] = (),
    lists: Sequence[str] = (),
    ids: Sequence[str] = (),
    fix: str = "",
    keeps_blank: bool = False,
) -> TextTable:
    """Load the named columns of a data frame, or of one or more CSV, Parquet or JSON files.

    Names match in any letter case, and `outer.inner` is a field of an object. Cells are trimmed text, or NULL where
    empty; so is all of a missing optional column. Rows keep their order, without the blank ones.

    Args:
        lists: the columns that may hold lists, which become JSON.
        ids: the columns that must match between files, where pandas may have saved one's 7 as 7.0.
        fix: what the message for a missing column asks for.
        keeps_blank: keep the rows whose required cells are all empty.
    """
    table, parts = _parts(source)
    names = list({column_key(name): name for name in reversed([*required, *optional])}.values())[::-1]
    required, optional = ([name for name in names if (name in required) == own] for own in (True, False))
    db.execute(f"CREATE TABLE {table} ({', '.join(f'{quoted(name)} VARCHAR' for name in names)})")
    for origin, part, constants in parts:
        table.first_rows[origin] = first_row(db, f"SELECT count(*) FROM {table}")[0]
        with opened(db, part, names) as (relation, header):
            columns = _columns(relation, header, constants)
            table.header = [name for name, _, _ in columns]
            cells = dict.fromkeys(names, "NULL")
            for name, position in column_positions(origin, table.header, required, optional, fix).items():
                _, cell, kind = columns[position]
                if kind in OBJECTS or (kind in LISTS and name not in lists):
                    fields = [other for other in table.header if other.startswith(f"{table.header[position]}.")]
                    advice = f"Name a field, as in {fields[0]}. " if fields and name in lists else ""
                    raise UserError(f"{origin}: column {name!r} holds lists or objects. {advice}{ONE_A_ROW}")
                cells[name] = tidied(f"to_json({cell}::VARCHAR[])::VARCHAR" if kind in LISTS else f"{cell}::VARCHAR")
            relation.select(", ".join(cells.values())).insert_into(table.name)
        for column in map(quoted, ids):
            own = f"rowid >= {table.first_rows[origin]} AND {column} NOT NULL"
            if not first_row(db, f"FROM {table} WHERE {own} AND NOT {column} SIMILAR TO '{WHOLE_AS_FLOAT.pattern}'"):
                db.execute(f"UPDATE {table} SET {column} = {column}[:-{len(ENDING) + 1}] WHERE {own}")
    if not keeps_blank:
        db.execute(f"DELETE FROM {table} WHERE coalesce({', '.join(map(quoted, required or names))}) IS NULL")
    return table


def has_columns(db: DuckDBPyConnection, path: Path, columns: Sequence[str]) -> bool:
    """Whether the file is a table whose header names them all."""
    header = [] if kind_of(path) in PICKLE else header_of(db, path, columns)
    return set(map(column_key, columns)) <= set(map(column_key, header))


def read_untouched(db: DuckDBPyConnection, path: Path, required: Sequence[str]) -> tuple[str, list[str]]:
    """A new table of every column as the file has it, and the header. Its rowids are those of `read_table`."""
    table = TextTable(str(path)).name
    with opened(db, path, required) as (relation, header):
        column_positions(path, header, required, ())
        # pandas saves an unnamed index as such a column.
        kept = {n: name for n, name in enumerate(header, 1) if not name.startswith("__index_level_")}
        relation.select(", ".join(f"#{n} AS column{n}" for n in kept)).create(table)
    return table, list(kept.values())


def column_names(given: str | Sequence[str]) -> list[str]:
    """A list of columns as it is typed: [a, b] or a,b."""
    if not isinstance(given, str):
        return list(given)
    inside = re.sub(r"^\s*\[(.*)\]\s*$", r"\1", given)
    return [name for cell in re.findall(r"""'[^']*'|"[^"]*"|[^,\s][^,]*""", inside) if (name := cell.strip(" '\""))]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column_positions(
    path: Path | str, header: list[str], required: Sequence[str], optional: Sequence[str], fix: str = ""
) -> dict[str, int]:
    keys = [column_key(name) for name in header]
    if missing := [name for name in required if column_key(name) not in keys]:
        raise _no_column(path, missing, header, fix or f"Name the columns {', '.join(required)} in the header.")
    for name in (*required, *optional):
        if keys.count(column_key(name)) > 1:
            raise UserError(f"{path} has more than one column called {name!r}. Rename or remove the others.")
    return {name: keys.index(column_key(name)) for name in (*required, *optional) if column_key(name) in keys}


def tidied(text: str) -> str:
    """Spellings that look alike on the screen become one value, and a blank becomes NULL."""
    # The first branch only saves time: trimming takes thirty times as long as seeing that there is nothing to trim.
    tidy = f"strlen({text}) = length({text}) AND {text} >= '!' AND right({text}, 1) >= '!'"
    trimmed = rf"nullif(trim(replace(nfc_normalize({text}), chr(160), ' '), e' \t\r\n'), '')"
    return f"CASE WHEN {tidy} THEN {text} ELSE {trimmed} END"


def _parts(source: Path | list[Path] | Frame) -> tuple[TextTable, list[tuple[str, Path | Frame, dict[str, str]]]]:
    """A table to fill, and for each file its name, itself, and the cells that its path gives."""
    if not isinstance(source, list):
        origin = str(source) if isinstance(source, Path) else FRAME
        return TextTable(origin), [(origin, source, {})]
    files = [file for file in source if file.stat().st_size] or source
    return TextTable(str(common_path(files))), list(zip(map(str, files), files, columns_in_names(files), strict=True))


def _columns(relation: DuckDBPyRelation, header: list[str], constants: dict[str, str]) -> list[tuple[str, str, str]]:
    """The name, expression and type of each column, of each field of an object, and of each constant."""
    columns: list[tuple[str, str, str]] = []
    for number, (name, kind) in enumerate(zip(header, relation.types, strict=False), 1):
        item: Any = kind.children[0][1] if kind.id in LISTS else kind
        columns.append((name, f"#{number}", item.id if item.id in OBJECTS else kind.id))
        for inner, inner_kind in item.children if item.id == "struct" else ():
            key = ConstantExpression(inner)
            cell = f"(#{number})[{key}]" if kind.id == "struct" else f"[item[{key}] FOR item IN #{number}]"
            columns.append((f"{name}.{inner}", cell, inner_kind.id if kind.id == "struct" else kind.id))
    absent = (name for name in constants if column_key(name) not in map(column_key, header))
    return columns + [(name, str(ConstantExpression(constants[name])), "varchar") for name in absent]


def _no_column(path: Path | str, missing: Sequence[str], header: list[str], fix: str) -> UserError:
    found = ", ".join(repr(name[:40]) for name in header[:30]) or "none"
    return UserError(f"{path} has no column {' or '.join(map(repr, missing))}. Its columns are: {found}.\n{fix}")


def create_cells(db: DuckDBPyConnection, cells: pd.Series) -> TextTable:
    """A table of one column of text, with a row for each cell, empty or not."""
    db.from_df(cells.astype("string[pyarrow]").str.strip().replace("", None).to_frame(str(cells.name))).create("cells")
    return TextTable(FRAME, "cells")
