"""Results written so that a spreadsheet keeps users' text as text."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows under the union of their keys. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = [
        {
            key: f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
            for key, cell in row.items()
        }
        for row in rows
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
