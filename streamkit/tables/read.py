"""Users' tables, read into DuckDB as text."""

import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import ConstantExpression, DuckDBPyConnection, DuckDBPyRelation

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.find import PICKLE, columns_in_names, common_path, kind_of
from streamkit.tables.formats import header_of, opened, sheets_of
from streamkit.tables.frames import FRAME, Frame
from streamkit.tables.ids import ENDING, WHOLE_AS_FLOAT
from streamkit.tables.layout import Layout
from streamkit.tables.names import column_key, quoted

ONE_A_ROW = "Give each value a row of its own: in pandas, `explode` the column, and write JSON with orient='records'."
LISTS, OBJECTS = ("list", "array"), ("struct", "map")
NUMBER_TYPES = "double", "float", "decimal", "bigint", "integer"
# Cells that give the row's file and sheet, where they are asked for and the table has none of its own.
WHERE_FROM = "file", "sheet"
NUMBER_OR_DATE = r"\s*[-+]?\d[-\d.,/:T ]*\s*"

Source = Path | list[Path] | Frame


@dataclass
class TextTable:
    """A table of text in the database, which SQL can name as `{table}`."""

    origin: str
    """The file or folder, for messages."""
    layout: Layout = field(default_factory=Layout)
    name: str = field(default_factory=lambda: f"table_{uuid.uuid4().hex}")
    header: list[str] = field(default_factory=list)
    """All the columns of its files."""
    first_rows: dict[str, int] = field(default_factory=dict)
    """The rowid at which each file starts."""
    numbers: set[str] = field(default_factory=set)
    """The columns that came as numbers, whose point can only be a decimal one."""
    notes: list[str] = field(default_factory=list)
    """For the console."""

    def __str__(self) -> str:
        return self.name

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def one_of(self, *columns: str, fix: str = "Give the file with its own header.") -> str:
        """The first of these names, which layouts have used for one column, that the file has."""
        if found := next(filter(self.has, columns), None):
            return found
        raise _no_column(self.origin, columns, self.header, fix)

    def place(self, rowid: int, column: str) -> str:
        """For a message."""
        file, row = file_and_row(self.first_rows, self.origin, rowid)
        return f"{file}: column {column!r}, data row {row}"

    def spelling(self, column: str) -> str:
        return self.layout.spellings.get(column_key(column), "")

    def settle(self, column: str, spelling: str) -> None:
        self.layout.spellings[column_key(column)] = spelling


class Part(NamedTuple):
    origin: str
    source: Path | Frame
    sheet: str
    constants: dict[str, str]
    """The cells that its path gives."""


def file_and_row(first_rows: dict[str, int], origin: str, rowid: int) -> tuple[str, int]:
    file, first = next((part for part in reversed(first_rows.items()) if part[1] <= rowid), (origin, 0))
    return file, rowid - first + 1


def read_table(
    db: DuckDBPyConnection,
    source: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    lists: Sequence[str] = (),
    ids: Sequence[str] = (),
    fix: str = "",
    keeps_blank: bool = False,
    layout: Layout | None = None,
    measured: Collection[str] = (),
) -> TextTable:
    """Load the named columns of a data frame, or of one or more files.

    Names match in any letter case, and `outer.inner` is a field of an object. Cells are trimmed text, or NULL where
    empty; so is all of a missing optional column. Rows keep their order, without the blank ones.

    Args:
        lists: the columns that may hold lists, which become JSON.
        ids: the columns that must match between files, where pandas may have saved one's 7 as 7.0.
        fix: what the message for a missing column asks for.
        keeps_blank: keep the rows whose required cells are all empty.
        measured: the columns in which any number of `layout.missing` is a gap.
    """
    names = list({column_key(name): name for name in reversed([*required, *optional])}.values())[::-1]
    required, optional = ([name for name in names if (name in required) == own] for own in (True, False))
    table, rows, skipped = TextTable(origin_of(source), layout or Layout()), 0, 0
    db.execute(f"CREATE TABLE {table} ({', '.join(f'{quoted(name)} VARCHAR' for name in names)})")
    for origin, part, sheet, constants in _parts(source, names, table.layout):
        table.first_rows[origin] = rows
        with opened(db, part, sheet, names, table.layout) as found:
            columns = _columns(found.rows, found.header, constants)
            header, cells = [name for name, _, _ in columns], dict.fromkeys(names, "NULL")
            for name, position in column_positions(origin, header, required, optional, fix).items():
                _, cell, kind = columns[position]
                if kind in OBJECTS or (kind in LISTS and name not in lists):
                    fields = [other for other in header if other.startswith(f"{header[position]}.")]
                    advice = f"Name a field, as in {fields[0]}. " if fields and name in lists else ""
                    raise UserError(f"{origin}: column {name!r} holds lists or objects. {advice}{ONE_A_ROW}")
                text = f"to_json({cell}::VARCHAR[])::VARCHAR" if kind in LISTS else f"{cell}::VARCHAR"
                cells[name] = text if kind in NUMBER_TYPES else tidied(text)
                table.numbers |= {name} if kind in NUMBER_TYPES or sheet else set()
            texts = found.rows.select(", ".join(f"{cell} AS cell{n}" for n, cell in enumerate(cells.values())))
            kept = (table.layout.emptied(f"cell{n}", name, name in measured) for n, name in enumerate(names))
            texts.select(", ".join(kept)).insert_into(table.name)
            rows = first_row(db, f"SELECT count(*) FROM {table}")[0]
            found.check(rows - table.first_rows[origin])
        table.header, skipped = list(dict.fromkeys(table.header + header)), skipped + found.skipped
        for column in map(quoted, ids):
            own = f"rowid >= {table.first_rows[origin]} AND {column} NOT NULL"
            if not first_row(db, f"FROM {table} WHERE {own} AND NOT {column} SIMILAR TO '{WHOLE_AS_FLOAT.pattern}'"):
                db.execute(f"UPDATE {table} SET {column} = {column}[:-{len(ENDING) + 1}] WHERE {own}")
    table.notes += [f"lines above the first row, taken for a title or units: {skipped:,}"] * bool(skipped)
    if not keeps_blank:
        db.execute(f"DELETE FROM {table} WHERE coalesce({', '.join(map(quoted, required or names))}) IS NULL")
    return table


def headers_of(db: DuckDBPyConnection, source: Source, wanted: Sequence[str], layout: Layout) -> list[str]:
    """All the columns of its files."""
    files = _filled(source) if isinstance(source, list) else [source]
    return list({column_key(own): own for file in files for own in header_of(db, file, wanted, layout)}.values())


def has_columns(db: DuckDBPyConnection, path: Path, columns: Sequence[str], layout: Layout | None = None) -> bool:
    """Whether the file is a table whose header names them all."""
    header = [] if kind_of(path) in PICKLE else header_of(db, path, columns, layout or Layout())
    return set(map(column_key, columns)) <= set(map(column_key, header))


def read_untouched(
    db: DuckDBPyConnection, source: list[Path], required: Sequence[str], optional: Sequence[str], layout: Layout
) -> tuple[str, list[str]]:
    """A query for every column as the files have it, and the header. Its rows are those of `read_table`."""
    tables, numbers, shown = [], dict[tuple[str, int], int](), dict[int, str]()
    for origin, part, sheet, constants in _parts(source, [*required, *optional], layout):
        with opened(db, part, sheet, [*required, *optional], layout) as found:
            header = found.header + [own for own in constants if column_key(own) not in map(column_key, found.header)]
            column_positions(origin, header, required, ())
            cells, keys = [], list(map(column_key, header))
            # pandas saves an unnamed index as such a column.
            for n, name in ((n, name) for n, name in enumerate(header) if not name.startswith("__index_level_")):
                shown.setdefault(number := numbers.setdefault((keys[n], keys[:n].count(keys[n])), len(numbers)), name)
                cell = f"#{n + 1}" if n < len(found.header) else ConstantExpression(constants[name])
                cells.append(f"{cell} AS column{number}")
            found.rows.select(", ".join(cells)).create(table := TextTable(origin).name)
            found.check(first_row(db, f"SELECT count(*) FROM {table}")[0])
        tables.append(f"FROM {table}")
    return " UNION ALL BY NAME ".join(tables), list(shown.values())


def origin_of(source: Source) -> str:
    if isinstance(source, list):
        return str(common_path(_filled(source)))
    return str(source) if isinstance(source, Path) else FRAME


def column_positions(
    path: Path | str, header: list[str], required: Sequence[str], optional: Sequence[str], fix: str = ""
) -> dict[str, int]:
    keys = [column_key(name) for name in header]
    if missing := [name for name in required if column_key(name) not in keys]:
        are_data = any(re.fullmatch(NUMBER_OR_DATE, name) for name in header) and path != FRAME
        if are_data and {*map(column_key, required)}.isdisjoint({*keys} - {*WHERE_FROM}):
            raise UserError(
                f"{path} has no header: no line names {' or '.join(map(repr, missing[:5]))}, and the rows are like "
                f"{', '.join(name[:40] for name in header[:12])}.\nName its {len(header)} columns in order, as in "
                f"--data.columns '[{', '.join(required[:5])}, ...]'. If it has a header: {fix or 'give those names.'}"
            )
        raise _no_column(path, missing, header, fix or f"Name the columns {', '.join(required)} in the header.")
    for name in (*required, *optional):
        if keys.count(column_key(name)) > 1:
            raise UserError(
                f"{path} has more than one column called {name!r}. Rename one, or "
                "name all the file's columns in --data.columns."
            )
    return {name: keys.index(column_key(name)) for name in (*required, *optional) if column_key(name) in keys}


def tidied(text: str) -> str:
    """Spellings that look alike on the screen become one value, and a blank becomes NULL."""
    # The first branch only saves time: trimming takes thirty times as long as seeing that there is nothing to trim.
    tidy = f"strlen({text}) = length({text}) AND {text} >= '!' AND right({text}, 1) >= '!'"
    trimmed = rf"nullif(trim(replace(nfc_normalize({text}), chr(160), ' '), e' \t\r\n'), '')"
    return f"CASE WHEN {tidy} THEN {text} ELSE {trimmed} END"


def _filled(files: list[Path]) -> list[Path]:
    return [file for file in files if file.stat().st_size] or files


def _parts(source: Source, wanted: Sequence[str], layout: Layout) -> Iterator[Part]:
    if not isinstance(source, list | Path):
        yield Part(FRAME, source, "", {})
        return
    files, unasked = (
        _filled(source) if isinstance(source, list) else [source],
        {*WHERE_FROM} - {*map(column_key, wanted)},
    )
    for file, constants in zip(files, columns_in_names(files), strict=True):
        for sheet in sheets_of(file, wanted, layout):
            own = constants | ({"sheet": sheet} if sheet else {})
            origin = f"{file}, sheet {sheet!r}" if sheet else str(file)
            yield Part(origin, file, sheet, {name: cell for name, cell in own.items() if name not in unasked})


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
    fix += "\nWhere the header lacks a name, --data.columns names all the columns." * ("" in header)
    return UserError(f"{path} has no column {' or '.join(map(repr, missing))}. Its columns are: {found}.\n{fix}")
