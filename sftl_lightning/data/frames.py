"""A pandas frame as entries. It goes through DuckDB only where its columns need parsing, so small updates are quick."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from sftl_lightning.data.entries import Columns, Entries, coded_names, not_finite, record_type
from streamkit.tables.formats import FRAME, TICKS_A_DAY
from streamkit.tables.numbers import number_reading
from streamkit.tables.read import MISSING, TextTable, column_positions, database, quoted
from streamkit.tables.splits import SPLIT_NAMES, Split, has_splits
from streamkit.tables.times import AS_GIVEN, DAYS, parse_times


def frame_entries(
    frame: pd.DataFrame, columns: Columns, time_format: str | None, with_value: bool, origin: str = FRAME
) -> Entries:
    """Its complete rows. Without `with_value` they are queries, and only their modes and times are read."""
    header = [str(name) for name in frame.columns]
    positions = column_positions(origin, header, columns.names(with_value), ["split"] if with_value else [])
    cells = {name: frame.iloc[:, position] for name, position in positions.items()}
    records = np.zeros(len(frame), record_type(len(columns.modes)))
    records["row"] = np.arange(len(frame))
    records["time"], unit = read_times(cells[columns.time], time_format)
    complete, names = ~np.isnan(records["time"]), {}
    for n, mode in enumerate(columns.modes):
        places, distinct = pd.factorize(cells[mode])
        # The place of an empty cell is -1.
        names[mode], codes = coded_names([*distinct.tolist(), ""])
        records["codes"][:, n] = codes[places]
        complete &= codes[places] != codes[-1]
    if with_value:
        records["value"] = _values(cells[columns.value], origin)
        complete &= ~np.isnan(records["value"])
    if "split" in cells:
        records["split"][complete] = _splits(cells["split"][complete])
    records = records[complete]
    for n, mode in enumerate(columns.modes):
        used, records["codes"][:, n] = np.unique(records["codes"][:, n], return_inverse=True)
        names[mode] = names[mode][used]
    order = np.lexsort((records["value"], *records["codes"].T[::-1], records["split"], records["time"]))
    return Entries(names, records[order], unit, origin)


def read_times(cells: pd.Series, time_format: str | None) -> tuple[NDArray[np.float64], str]:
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


def _values(cells: pd.Series, origin: str) -> NDArray[np.float64]:
    if types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        with database() as db:
            db.from_df(_as_text(cells.rename("text"))).create("cells")
            number = number_reading(db, "cells", "text", f"{origin}: column {cells.name!r}", "Give it as numbers.")
            # Infinity marks what cannot be read.
            query = (
                f"SELECT CASE WHEN text NOT IN ({MISSING}) THEN coalesce(nullif({number}, 'nan'), 'inf') END FROM cells"
            )
            values = db.sql(query).df().iloc[:, 0].to_numpy(float)
    if len(faults := np.flatnonzero(np.isinf(values))):
        raise not_finite(f"{origin}, data row {faults[0] + 1}", str(cells.name), cells.iloc[faults[0]], len(faults))
    return values


def _splits(cells: pd.Series) -> NDArray[np.int64] | Split:
    places, distinct = pd.factorize(cells.astype("string").fillna(""))
    names = [name.strip().lower() for name in distinct]
    return np.array([SPLIT_NAMES[name] for name in names])[places] if has_splits(names, FRAME) else Split.TRAIN


def _as_text(cells: pd.Series) -> pd.DataFrame:
    return cells.astype("string[pyarrow]").str.strip().replace("", None).to_frame(str(cells.name))
