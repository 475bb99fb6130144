"""Ids and labels are read as text. They go back to a frame in the types that it gave them, so that they merge."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from streamkit.tables.database import database
from streamkit.tables.frames import Frame, frame_columns, pandas_columns
from streamkit.tables.ids import id_key
from streamkit.tables.names import column_key
from streamkit.tables.read import read_table


def in_own_type(texts: pd.Series, frame: Frame, column: str, may_be_lists: bool) -> pd.Series:
    """Where any of the texts does not fit the column's type, they all stay text."""
    cells = _cells(frame, column)
    cells = cells.explode().dropna().infer_objects() if may_be_lists and cells.dtype == object else cells
    cells = cells.astype(cells.dtype.categories.dtype) if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    places, names = pd.factorize(texts)
    if (values := _values(names.tolist(), cells)) is None:
        return texts
    # Only a nullable type can hold the missing label of an event that has none.
    values = values.convert_dtypes() if (places < 0).any() else values
    return pd.Series(values.array.take(places, allow_fill=True), texts.index)


def as_type(texts: Any, dtype: Any) -> Any:
    """The same, as an array, for a column that holds only whole numbers or only tidy text."""
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    numbers = _numbers(texts, dtype) if dtype.kind in "iu" else None
    return pd.array(texts, "str") if numbers is None else numbers


def _numbers(texts: Any, dtype: Any) -> Any:
    with suppress(ValueError, OverflowError):
        numbers = [(float if dtype.kind == "f" else int)(id_key(text)) for text in texts]
        return np.array(numbers, dtype) if isinstance(dtype, np.dtype) else pd.array(numbers, dtype)
    return None


def _values(names: list[str], cells: pd.Series) -> pd.Series | None:
    if cells.dtype.kind in "iuf":
        return None if (numbers := _numbers(names, cells.dtype)) is None else pd.Series(numbers)
    if not len(cells) or not pd.api.types.is_hashable(cells.iloc[0]):
        return None
    cells = cells.drop_duplicates()
    is_text = pd.api.types.infer_dtype(cells) == "string"
    if is_text and all(cell.isascii() and cell == cell.strip() for cell in cells):
        return None
    with database() as db:
        table = read_table(db, cells.reset_index(drop=True).to_frame("cell"), ["cell"])
        places = dict(db.sql(f"SELECT cell, min(rowid) FROM {table} GROUP BY cell").fetchall())
    if not is_text and not set(names) <= set(places):
        return None
    originals = cells.tolist()
    return pd.Series([originals[places[name]] if name in places else name for name in names], dtype=cells.dtype)


def _cells(frame: Frame, column: str) -> pd.Series:
    if isinstance(frame, pd.DataFrame):
        found = (cells for name, cells in pandas_columns(frame) if column_key(name) == column_key(column))
    else:
        found = (own.drop_null().to_pandas() for _, own in frame_columns(frame, [column]) if own is not None)
    # A field of an object, as in item.code, is no column.
    return next(found, pd.Series(dtype="string")).dropna()
