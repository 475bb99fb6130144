"""Ids and labels are read as text. They go back to a frame in the types that it gave them, so that they merge."""

from contextlib import suppress
from itertools import chain
from uuid import UUID

import pandas as pd
import pyarrow as pa

from streamkit.delimited import column_key
from streamkit.formats import Frame


def in_own_type(texts: pd.Series, frame: Frame, column: str) -> pd.Series:
    """Where any of the texts does not fit the column's type, they all stay text."""
    cells = _cells(frame, column)
    kind = cells.dtype.categories.dtype if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dtype
    places, names = pd.factorize(texts)
    values = None
    if kind.kind in "iuf":
        with suppress(ValueError, OverflowError):
            values = pd.array(names.astype(object).map(int if kind.kind in "iu" else float), kind)
    elif pd.api.types.infer_dtype(cells.astype(kind)) not in ("string", "empty"):
        spelled = {str(cell).strip(): cell for cell in cells if pd.api.types.is_scalar(cell) or isinstance(cell, UUID)}
        if all(name in spelled for name in names):
            values = pd.Series([spelled[name] for name in names], dtype=kind).array
    if values is None:
        return texts
    # Only a nullable type can hold the missing label of an event that has none.
    values = pd.Series(values).convert_dtypes().array if (places < 0).any() else values
    return pd.Series(values.take(places, allow_fill=True), texts.index)


def _cells(frame: Frame, column: str) -> pd.Series:
    if isinstance(frame, pd.DataFrame):
        levels = ((name, frame.index.get_level_values(name).to_series()) for name in frame.index.names if name)
        found = (cells for name, cells in chain(frame.items(), levels) if column_key(str(name)) == column_key(column))
    else:
        table = pa.table(frame)
        names = (name for name in table.column_names if column_key(name) == column_key(column))
        found = (table[name].drop_null().to_pandas() for name in names)
    # A field of an object, as in item.code, is no column.
    return next(found, pd.Series(dtype="string")).dropna()
