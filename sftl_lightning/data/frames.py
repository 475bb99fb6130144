"""A pandas frame as entries. It goes through DuckDB only where its columns need parsing, so small updates are quick."""

from collections import Counter

import numpy as np
import pandas as pd
from pandas.api import types

from sftl_lightning.data.cleaning import Cleaner, value_reading
from sftl_lightning.stream.entries import Entries, TensorColumns
from streamkit.arrays import Floats
from streamkit.tables.formats import FRAME, TICKS_A_DAY
from streamkit.tables.read import TextTable, column_positions, database, quoted
from streamkit.tables.times import AS_GIVEN, DAYS, parse_times


def frame_entries(
    frame: pd.DataFrame, columns: TensorColumns, time_format: str | None, with_value: bool, origin: str = FRAME
) -> tuple[Entries, Counter[str]]:
    """Its complete rows, and the others' counts. Without `with_value` they are queries, of modes and times."""
    header = [str(name) for name in frame.columns]
    positions = column_positions(origin, header, columns.names(with_value), ["split"] if with_value else [])
    cells = {name: frame.iloc[:, position] for name, position in positions.items()}
    times, unit = read_times(cells.pop(columns.time), time_format)
    written = cells.pop(columns.value, None)
    values = np.zeros(len(frame)) if written is None else _values(written, origin)
    coded = {name: pd.factorize(own) for name, own in cells.items()}
    cleaner = Cleaner(columns, {name: own[1].tolist() for name, own in coded.items()}, origin)
    records = cleaner.complete(np.arange(len(frame)), times, values, {name: own[0] for name, own in coded.items()})
    names = cleaner.finish(lambda row: written.iloc[row])
    order = np.lexsort((records["value"], *records["codes"].T[::-1], records["split"], records["time"]))
    return Entries(names, cleaner.renumbered(records[order]), unit, origin), cleaner.left_out


def read_times(cells: pd.Series, time_format: str | None) -> tuple[Floats, str]:
    """As `parse_times` gives them, with NaN for an empty cell."""
    if cells.dtype.kind in "mM":
        start = pd.Timedelta(0) if cells.dtype.kind == "m" else pd.Timestamp(0, tz=cells.dt.tz and "UTC")
        seconds = ((cells.dt.as_unit("us") - start.as_unit("us")) / pd.Timedelta(seconds=1)).to_numpy(
            float, na_value=np.nan
        )
        return seconds / TICKS_A_DAY["s"], DAYS
    if time_format == "number" and types.is_numeric_dtype(cells):
        times = cells.to_numpy(float, na_value=np.nan)
        if not np.isinf(times).any():
            return times, AS_GIVEN
    with database() as db:
        db.from_df(_as_text(cells)).create("cells")
        timed, unit = parse_times(db, TextTable(FRAME, "cells"), str(cells.name), time_format)
        times = db.sql(f"SELECT {quoted(str(cells.name))} FROM {timed} ORDER BY source_row").df().iloc[:, 0]
    return times.to_numpy(float), unit


def _values(cells: pd.Series, origin: str) -> Floats:
    if types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    with database() as db:
        db.from_df(_as_text(cells)).create("cells")
        return db.sql(f"SELECT {value_reading(db, 'cells', str(cells.name), origin)} AS value FROM cells").fetchnumpy()[
            "value"
        ]


def _as_text(cells: pd.Series) -> pd.DataFrame:
    return cells.astype("string[pyarrow]").str.strip().replace("", None).to_frame(str(cells.name))
