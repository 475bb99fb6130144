"""Tables, bars and counts for the console."""

import sys
from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from tqdm import tqdm


def console_table(frame: pd.DataFrame, spelling: str) -> Table:
    """The first column names the rows. An undefined number is a dash."""
    table = Table(frame.columns[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in frame.columns[1:]:
        table.add_column(heading, justify="right")
    for row in frame.itertuples(index=False):
        cells = (format(cell, {str: "", int: ","}.get(type(cell), spelling)) for cell in row)
        table.add_row(next(cells), *("-" if cell == "nan" else cell for cell in cells))
    return table


def progress_bar(title: str, total: float | None, done: float = 0, enabled: bool = True) -> tqdm:
    """Shown on a terminal only, and gone once it is closed."""
    shown = enabled and sys.stdout.isatty()
    layout = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}, at most {remaining} more{postfix}"
    style: dict[str, Any] = {"bar_format": layout, "smoothing": 0, "mininterval": 0.25, "leave": False}
    return tqdm(desc=title, total=total, initial=done, file=sys.stdout, disable=not shown, **style)


def counted(counts: Mapping[str, int]) -> list[str]:
    """Each count that is not 0, before its words."""
    return [f"{count:,} {words}" for words, count in counts.items() if count]


def left_out_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"left out: {words}" for words in counted(counts)]


def with_details(heading: str, *details: str) -> list[str]:
    return [heading, *(f"  {line}" for line in details)]
