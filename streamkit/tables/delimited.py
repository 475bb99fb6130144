"""CSV as people save it: any common separator, a title above the header, filler rows, any line ends."""

import csv
import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from streamkit.errors import UserError
from streamkit.tables.layout import Layout
from streamkit.tables.names import column_key

# A space stands for any run of spaces and tabs.
SPACES = " "
SEPARATORS = ",", ";", "\t", "|", "::", SPACES
LINES_ABOVE_HEADER, BLOCK, LONGEST_LINE = 50, 2**20, 2**23
# So many rows inside one cell are no coincidence.
SWALLOWED_ROWS = 10
UNIT_LINES, NUMERAL = 3, re.compile(r"^\W*\d|\d{4}")

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))


class Header(NamedTuple):
    line: int
    """The rows start below it."""
    separator: str
    cells: list[str]
    skipped: int
    """The other filled lines above the rows."""
    is_quoted: bool
    rows_read: str
    """The lines below it that were read in looking for it."""


class Opened(NamedTuple):
    rows: DuckDBPyRelation
    header: list[str]
    skipped: int = 0
    check: Callable[[int], None] = lambda _: None
    """Refuses the file if so many rows are not all that it has."""


def open_text(path: Path, encoding: str, errors: str = "strict") -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if re.fullmatch("(?i)utf.?8", encoding) else encoding, errors=errors)


def open_delimited(
    db: DuckDBPyConnection, file: TextIO, origin: str, wanted: Sequence[str], layout: Layout, copy: Path
) -> Opened:
    """DuckDB's lenient modes can drop rows unannounced, so it reads strictly, from a copy with no title or filler."""
    header, lines, longest, marks = find_header(file, wanted, layout), 0, 2 * BLOCK, set[str]()
    with copy.open("wb") as rows:
        # Empty lines stand in for those left out, so that DuckDB's line numbers are the file's.
        rows.write(b"\n" * header.line)
        for block, filled in _blocks(file, header, origin):
            lines, longest = lines + filled, max(longest, rows.write(block))
            marks |= {own for own in ('"', "\\") if own.encode() in block}
    columns = {f"column{index}": "VARCHAR" for index in range(len(header.cells) or 1)}
    dialect: dict[str, Any] = {"sep": header.separator, "columns": columns, "max_line_size": longest}
    # Spark writes \" where others write "", and between tabs a quote is often plain text.
    quotings = [('"', '"'), *[('"', "\\")] * (len(marks) == 2)]
    quotings += [("", "")] * ('"' in marks and header.separator == "\t" and not header.is_quoted)
    readings = {
        escape: db.read_csv(str(copy), auto_detect=False, header=False, quotechar=quote, escapechar=escape, **dialect)
        for quote, escape in quotings
    }
    escape = max(readings, key=lambda own: _count(readings[own])) if len(readings) > 1 else '"'

    def check(count: int) -> None:
        if count < lines:
            _require_no_rows_lost(copy, origin, header, count, escape if escape == "\\" else None)

    return Opened(readings[escape], header.cells, header.skipped, check)


def find_header(file: TextIO, wanted: Sequence[str], layout: Layout) -> Header:
    """The line that names most of the wanted columns; or else the first of the widest that is mostly filled.

    Given the columns' names, the rows start at the first line with as many cells, unless that holds these names.
    """
    lines = list(islice(iter(lambda: file.readline(LONGEST_LINE + 1), ""), LINES_ABOVE_HEADER + 1)) or [""]
    keys = set(map(column_key, (names := layout.columns) or wanted))
    candidates = [(n, mark, cells_of(line, mark)) for n, line in enumerate(lines, 1) for mark in SEPARATORS]
    fitting = [mark for _, mark, cells in candidates if len(cells) == len(names) > 1]
    fits = {mark: fitting.count(mark) for mark in SEPARATORS}

    def merit(found: tuple[int, str, list[str]]) -> tuple[int, ...]:
        mark, cells = found[1], list(map(column_key, found[2]))
        is_marked, is_filled = mark != SPACES and len(cells) > 1, cells.count("") <= (len(cells) - 1) // 2
        if names:
            return keys <= set(cells), len(cells) == len(names), fits[mark], is_marked, is_filled
        return len(keys & set(cells)), is_marked, len(cells), is_filled

    line, separator, cells = max(candidates, key=merit)
    rows, is_quoted = [own for _, mark, own in candidates if mark == separator], '"' in lines[line - 1]
    numerals = [sum(bool(NUMERAL.search(cell)) for cell in own) for own in rows]
    has_header = not names or keys <= set(map(column_key, cells))
    if not has_header:
        line, cells = line - 1, list(names)
        # Rows that lack a cell are a fault to name, and no title.
        while line and 2 * numerals[line - 1] >= numerals[line] > 0 and len(rows[line - 1]) > len(names) / 2:
            line -= 1
    if layout.has_units and any(below := numerals[line : line + UNIT_LINES + 1]):
        line += next(n for n, count in enumerate(below) if count)
    skipped = sum(bool(own.strip(f'{separator}" \t\n')) for own in lines[:line]) - has_header
    return Header(line, separator, cells, max(skipped, 0), is_quoted, "".join(lines[line:]))


def cells_of(line: str, separator: str) -> list[str]:
    line, mark = (_single_spaced(line) if separator == SPACES else line), separator.replace("::", "\x1f")
    return next(csv.reader([line.replace(separator, mark)], delimiter=mark, skipinitialspace=mark != SPACES), [])


def _single_spaced(text: str) -> str:
    """Outside quotes."""
    parts = text.split('"')
    parts[::2] = [re.sub("[ \t]{2,}|\t", " ", own) for own in parts[::2]]
    return '"'.join(parts).replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _blocks(file: TextIO, header: Header, origin: str) -> Iterator[tuple[bytes, int]]:
    """Runs of whole lines with the filler emptied, and how many of them are filled."""
    filler = re.compile(rf'\n(?:[{header.separator[0]} \t]|"")*(?=\n)'.encode())
    in_filler = np.isin(np.arange(256), list(f'{header.separator}" \t\n'.encode()))
    block, line = header.rows_read, header.line
    while block := block + file.read(BLOCK) + file.readline(LONGEST_LINE):
        if len(block) > LONGEST_LINE:
            for number, own in enumerate(block.split("\n"), line + 1):
                if len(own) >= LONGEST_LINE:
                    raise UserError(
                        f"{origin}, line {number:,}: it has over {LONGEST_LINE:,} characters, which is the limit. "
                        "Shorten or remove it."
                    )
        block = _single_spaced(block) if header.separator == SPACES else block
        text, block = f"\n{block.removesuffix('\n')}\n".encode(), ""
        # Searching takes five times as long as seeing that no line starts as filler does.
        codes = np.frombuffer(text, np.uint8)
        starts = np.flatnonzero(codes == ord("\n"))[:-1] + 1
        has_filler = (codes[starts] == ord("\n")) | in_filler[codes[starts]] & in_filler[
            codes.take(starts + 1, mode="clip")
        ]
        text, empty = filler.subn(b"\n", text) if has_filler.any() else (text, 0)
        line += len(starts)
        yield text[1:], len(starts) - empty


def _count(rows: DuckDBPyRelation) -> int:
    with suppress(duckdb.InvalidInputException):
        return rows.aggregate("count(*)").fetchall()[0][0]
    return -1


def _require_no_rows_lost(copy: Path, origin: str, header: Header, count: int, escape: str | None) -> None:
    """A quote that is never closed, as in "12 inch, runs on to the next one, and makes one cell of all between."""
    separator, records, broken, swallowed = header.separator, 0, 0, list[tuple[int, int, int]]()
    with copy.open(encoding="utf-8") as file:
        mark = separator.replace("::", "\x1f")
        lines = (own.replace(separator, mark) for own in file)
        reader, first = csv.reader(lines, delimiter=mark, escapechar=escape, skipinitialspace=mark != SPACES), 1
        for cells in reader:
            if reader.line_num > first:
                inner = list(filter(None, mark.join(cells).split("\n")))
                are_rows = len(inner) > 1 and {own.count(mark) for own in inner} == {len(header.cells) - 1}
                broken, swallowed = broken + 1, swallowed + [(len(inner), first, reader.line_num)] * are_rows
            records, first = records + bool(cells), reader.line_num + 1
    if swallowed and (2 * len(swallowed) > broken or max(swallowed)[0] >= SWALLOWED_ROWS):
        rows, start, end = max(swallowed)
        raise UserError(
            f"{origin}, line {start:,}: a quote opens there and runs on to line {end:,}, which would make one row "
            f'of {rows:,}.\nClose it or remove it. Inside a quoted cell, a quote is written "".'
        )
    if count < records:
        raise UserError(f"{origin}: only {count:,} of its {records:,} rows can be read. Look for an open quote.")
