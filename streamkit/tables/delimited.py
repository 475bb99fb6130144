"""CSV as people save it: any common separator, a title above the header, filler rows, any line ends."""

import csv
import gzip
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from duckdb import DuckDBPyConnection, DuckDBPyRelation

SEPARATORS = ",;\t|"
LINES_ABOVE_HEADER = 50
BLOCK = 2**20


def column_key(name: str) -> str:
    return name.strip().casefold()


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    rows_read: str
    """The lines below it that were read in looking for it."""


def open_text(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")


def open_delimited(
    db: DuckDBPyConnection, path: Path, wanted: Sequence[str], copy: Path
) -> tuple[DuckDBPyRelation, list[str]]:
    """DuckDB's lenient modes can drop rows unannounced, so it reads strictly, from a copy with no title or filler."""
    with open_text(path) as file, copy.open("w", encoding="utf-8") as rows:
        line, separator, header, block = find_header(file, wanted)
        # Empty lines stand in for those left out, so that DuckDB's line numbers are the file's.
        rows.write("\n" * line)
        filler = re.compile(rf"\n[{separator} \t]+$", re.MULTILINE)
        while block := block + file.read(BLOCK) + file.readline():
            rows.write(filler.sub("\n", f"\n{block}")[1:])
            block = ""
    columns = {f"column{index}": "VARCHAR" for index in range(len(header) or 1)}
    dialect: dict[str, Any] = {"sep": separator, "quotechar": '"', "escapechar": '"'}
    return db.read_csv(str(copy), auto_detect=False, header=False, columns=columns, **dialect), header


def find_header(file: TextIO, wanted: Sequence[str]) -> Header:
    """The line that names most of the wanted columns; or else the first of the widest that is mostly filled."""
    lines, keys = list(islice(file, LINES_ABOVE_HEADER + 1)) or [""], set(map(column_key, wanted))
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines, 1)
        for separator in SEPARATORS
    ]

    def merit(found: tuple[int, str, list[str]]) -> tuple[int, int, bool]:
        cells = list(map(column_key, found[2]))
        return len(keys & set(cells)), len(cells), cells.count("") <= (len(cells) - 1) // 2

    best = max(candidates, key=merit)
    return Header(*best, "".join(lines[best[0] :]))
