"""A pandas frame as entries. It goes through DuckDB only where its columns need parsing, so small updates are quick."""

from collections import Counter

import numpy as np
import pandas as pd
from pandas.api import types

from sftl_lightning.data.cleaning import Cleaner, value_reading
from sftl_lightning.stream.entries import Entries, TensorColumns
from streamkit.arrays import Floats
from streamkit.tables.formats import FRAME
from streamkit.tables.read import column_positions, create_cells, database
from streamkit.tables.times import read_times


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


def _values(cells: pd.Series, origin: str) -> Floats:
    if types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    with database() as db:
        value = value_reading(db, create_cells(db, cells).name, str(cells.name), origin)
        return db.sql(f"SELECT {value} AS value FROM cells").fetchnumpy()["value"]
