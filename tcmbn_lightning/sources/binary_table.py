"""A table with a yes-or-no column for each label, or a file with a basket on each line. Neither has times."""

import os
import re
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streamkit.arrays import Flags
from streamkit.errors import UserError, require
from streamkit.tables.database import database
from streamkit.tables.delimited import BLOCK, SEPARATORS, SPACES, cells_of
from streamkit.tables.find import JSON, PARQUET, WORKBOOKS, kind_of
from streamkit.tables.formats import header_of, read_text
from streamkit.tables.frames import FRAME
from streamkit.tables.layout import Layout
from streamkit.tables.names import quoted
from streamkit.tables.read import column_positions, read_table

YES, NO = r"\+?1([.,]0+)?|true|t|yes|y", r"(0|-1)([.,]0+)?|false|f|no|n"
# With more cells of another kind than this, a column is no label with slips in it.
STRAY_SHARE = 0.05
SAMPLE_LINES = 200


def read_binary(source: Any, most_labels: int, layout: Layout) -> tuple[list[str], Flags]:
    """The labels' names, and [rows, labels]. A column that holds something else, such as ids, is left out."""
    if isinstance(source, str | os.PathLike):
        if baskets := _baskets(source := Path(source), most_labels, layout):
            return baskets
    elif isinstance(source, pd.DataFrame):
        source = source.apply(np.asarray)  # Arrow takes no sparse columns.
    elif not hasattr(source, "__arrow_c_stream__"):
        require(np.ndim(source) == 2, "The array's shape", np.shape(source), "[rows, labels]")
        source = pd.DataFrame(np.asarray(source))
    with database() as db:
        header = header_of(db, source, (), layout)
        if isinstance(source, Path) and pd.Series(header).str.strip().str.fullmatch(r"[+-]?[01]([.,]0+)?").all():
            raise UserError(f"{source} has no header. Put the labels' names in its first row.")
        names = [name.strip() for name in header if name.strip()]
        require(2 <= len(names) <= most_labels + 1, "The number of columns", len(names), f"from 2 to {most_labels:,}")
        column_positions(source if isinstance(source, Path) else FRAME, header, names, ())
        table = read_table(db, source, names, layout=layout)
        readings = (
            f"CASE WHEN {cell} SIMILAR TO '{YES}' THEN 1 WHEN {cell} SIMILAR TO '{NO}' THEN 0 "
            f"WHEN {cell} IS NULL THEN -1 ELSE -2 END::TINYINT AS column{number}"
            for number, cell in enumerate(f"lower({quoted(name)})" for name in names)
        )
        codes = np.column_stack(list(db.sql(f"SELECT {', '.join(readings)} FROM {table}").fetchnumpy().values()))
    is_label = (codes >= 0).sum(0) * STRAY_SHARE > (codes == -2).sum(0)
    labels, others = (np.array(names, object)[chosen].tolist() for chosen in (is_label, ~is_label))
    if len(labels) < 2 or len(codes) < 2:
        raise UserError(f"{table.origin} needs at least two rows, and two columns of 0 and 1, ±1, or yes and no.")
    if len(faults := np.argwhere(codes[:, is_label] < 0)):
        row, label = faults[0]
        raise UserError(
            f"{table.origin}: column {labels[label]!r}, data row {row + 1}, is empty or neither yes nor no "
            f"({len(faults):,} such cells). Correct them, or drop their rows or the column."
        )
    if others:
        warnings.warn(f"Left out the columns that are not yes or no: {', '.join(map(repr, others))}.", stacklevel=3)
    return labels, codes[:, is_label] == 1


def _baskets(path: Path, most_labels: int, layout: Layout) -> tuple[list[str], Flags] | None:
    """Where each line lists its own labels, under no header."""
    if kind_of(path) in (*PARQUET, *JSON, *WORKBOOKS):
        return None
    head = read_text(path, BLOCK, layout.encoding).splitlines()[:SAMPLE_LINES]
    separator = max(SEPARATORS, key=lambda mark: (mark != SPACES and mark in "".join(head), "".join(head).count(mark)))

    def labels_of(lines: list[str]) -> list[list[str]]:
        return list(filter(None, ([own.strip() for own in cells_of(line, separator) if own.strip()] for line in lines)))

    first = labels_of(head)
    are_answers = [bool(re.fullmatch(f"{YES}|{NO}", own.lower())) for basket in first[1:] for own in basket]
    if len({*map(len, first[1:])}) < 2 or np.mean(are_answers) > 1 / 3:
        return None
    baskets = labels_of(read_text(path, -1, layout.encoding).splitlines())
    places, labels = pd.factorize(np.array(list(chain(*baskets)), object), sort=True)
    require(
        2 <= len(labels) <= most_labels, f"The number of labels in {path}", len(labels), f"from 2 to {most_labels:,}"
    )
    rows = np.zeros((len(baskets), len(labels)), bool)
    rows[np.arange(len(baskets)).repeat(list(map(len, baskets))), places] = True
    warnings.warn(f"Read {path} as {len(baskets):,} baskets, one a line, with no header.", stacklevel=4)
    return labels.tolist(), rows
