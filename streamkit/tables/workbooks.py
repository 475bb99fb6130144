"""A workbook's sheets, written out as CSV, so that they are read by the same rules."""

import csv
import io
import re
import zipfile
from collections.abc import Sequence
from datetime import timedelta
from functools import reduce
from pathlib import Path
from typing import Any, TextIO

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from streamkit.errors import UserError
from streamkit.tables.delimited import LINES_ABOVE_HEADER, find_header
from streamkit.tables.layout import Layout
from streamkit.tables.names import column_key

MOST_CELLS = 10**8


def chosen_sheets(path: Path, wanted: Sequence[str], layout: Layout) -> list[str]:
    """Those that are named; or else the one with the most of the wanted columns."""
    with _book(path) as book:
        sheets = [own for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
        by_key, names = {column_key(own.name): own.name for own in sheets}, ", ".join(repr(own.name) for own in sheets)
        if unknown := [name for name in layout.sheet if column_key(name) not in by_key]:
            raise UserError(f"{path} has no sheet {unknown[0]!r}. Give --data.sheet one of {names}.")
        shown = [own.name for own in sheets if own.visible == SheetVisibleEnum.Visible]
        if layout.sheet or len(shown) == 1:
            return list(dict.fromkeys(by_key[column_key(name)] for name in layout.sheet)) or shown
        keys, merits = set(map(column_key, wanted)), {}
        for name in shown:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if rows := sheet.to_python(skip_empty_area=False, nrows=LINES_ABOVE_HEADER + 1):
                merits[name] = len(keys & set(map(column_key, find_header(_as_csv(rows), wanted, layout).cells)))
    if not merits:
        raise UserError(f"{path} is empty. It needs a header and rows.")
    best = [name for name, own in merits.items() if own == max(merits.values())]
    if len(best) > 1 and (merits[best[0]] or not wanted):
        raise UserError(
            f"{path} has the table's columns on several sheets. Give --data.sheet {best[0]!r} for one, or "
            f"--data.sheet '[{', '.join(best)}]' to read them as one table."
        )
    return best[:1]


def open_sheet(path: Path, name: str) -> TextIO:
    """A cell that is merged down a column counts for each of its rows."""
    with _book(path) as book:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return _as_csv(rows)


def _book(path: Path) -> CalamineWorkbook:
    """A sheet is held with all its empty cells, so one stray cell far out could take all the memory."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in filter(re.compile(r"xl/worksheets/[^/]*xml").fullmatch, archive.namelist()):
                if corner := re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)', archive.open(name).read(4096)):
                    width = reduce(lambda total, letter: 26 * total + letter - 64, corner[1], 0)
                    if width * int(corner[2]) > MOST_CELLS:
                        raise UserError(
                            f"{path} has a sheet that reaches to {b''.join(corner.groups()).decode()}, and the limit "
                            f"is {MOST_CELLS:,} cells. Delete the rows and columns past the table."
                        )
    return CalamineWorkbook.from_path(path)


def _as_csv(rows: list[list[Any]]) -> TextIO:
    csv.writer(text := io.StringIO(newline=None), lineterminator="\n").writerows(map(_written, row) for row in rows)
    text.seek(0)
    return text


def _written(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() else cell
    return cell / timedelta(days=1) if type(cell) is timedelta else cell
