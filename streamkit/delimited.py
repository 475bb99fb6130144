"""CSV as people save it: any common separator, a title above the header, filler rows, any line ends."""

import csv
import gzip
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection, DuckDBPyRelation

SEPARATORS = ",;\t|"
LINES_ABOVE_HEADER = 50


def column_key(name: str) -> str:
    return name.strip().casefold()


def open_delimited(
    db: DuckDBPyConnection, path: Path, required: Sequence[str], copy: Path
) -> tuple[DuckDBPyRelation, list[str]]:
    """DuckDB's lenient modes can drop rows unannounced, so it reads strictly, from a copy with no title or filler."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file, copy.open("w", encoding="utf-8") as rows:
        early = list(islice(file, LINES_ABOVE_HEADER + 1)) or [""]
        number, separator, header = _find_header(early, required)
        # Empty lines stand in for those left out, so that DuckDB's line numbers are the file's.
        rows.write("\n" * number)
        filler = f"{separator} \t\n"
        rows.writelines(line if line.strip(filler) else "\n" for line in chain(early[number:], file))
    columns = {f"column{index}": "VARCHAR" for index in range(len(header) or 1)}
    dialect: dict[str, Any] = {"sep": separator, "quotechar": '"', "escapechar": '"'}
    return db.read_csv(str(copy), auto_detect=False, header=False, columns=columns, **dialect), header


def _find_header(lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the line that names most of the required columns."""
    wanted = set(map(column_key, required))
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines, 1)
        for separator in SEPARATORS
    ]
    return max(candidates, key=lambda found: (len(wanted & set(map(column_key, found[2]))), len(found[2])))
