"""Which of a table's rows are entries. A frame's rows and a file's pass through the same rules here."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from sftl_lightning.stream.entries import Names, TensorColumns, object_name, record_type
from streamkit.arrays import Floats, Indices
from streamkit.errors import UserError
from streamkit.tables.numbers import number_reading
from streamkit.tables.read import MISSING, quoted
from streamkit.tables.splits import SPLIT_NAMES, Split, has_splits

Places = Mapping[str, NDArray[np.integer]]


class Cleaner:
    """Takes a table's rows in any number of parts. `finish` then refuses the table, or gives its objects' names.

    Args:
        distinct: for each mode, and for any column `split`, its distinct cells.
    """

    def __init__(self, columns: TensorColumns, distinct: Mapping[str, Sequence[object]], origin: str) -> None:
        self._columns, self._origin = columns, origin
        # The empty cell is added last, at the place -1, and sorts first, to the code 0.
        spelled = ([*map(object_name, distinct[mode]), ""] for mode in columns.modes)
        self._names, self._codes = zip(*(np.unique(np.array(own, object), False, True) for own in spelled), strict=True)
        self._used = [np.zeros(len(names), bool) for names in self._names]
        self._split_names = np.array([*(str(cell).strip().lower() for cell in distinct.get("split", ())), ""], object)
        self._splits = np.array([SPLIT_NAMES.get(name, Split.TRAIN) for name in self._split_names])
        self._used_splits = np.zeros(len(self._splits), bool)
        self._not_finite, self._first_not_finite = 0, math.inf
        self.left_out: Counter[str] = Counter()

    def complete(self, rows: Indices, times: Floats, values: Floats, places: Places) -> NDArray[np.void]:
        """The records of the rows that lack nothing. An empty time or value is NaN, and an empty cell's place is -1."""
        records, kept = np.empty(len(rows), record_type(len(self._names))), np.ones(len(rows), bool)
        splits = places.get("split", np.full(len(rows), -1))
        records["row"], records["time"], records["value"], records["split"] = rows, times, values, self._splits[splits]
        for n, mode in enumerate(self._columns.modes):
            records["codes"][:, n] = self._codes[n][places[mode]]
        lacking = {"a value": np.isnan(values), "a time": np.isnan(times), "an object": ~records["codes"].all(1)}
        for what, lacks in lacking.items():
            self.left_out[f"rows without {what}"] += int((kept & lacks).sum())
            kept &= ~lacks
        records, self._used_splits[splits[kept]] = records[kept], True
        for used, codes in zip(self._used, records["codes"].T, strict=True):
            used[codes] = True
        if len(faults := records["row"][np.isinf(records["value"])]):
            self._not_finite += len(faults)
            self._first_not_finite = min(self._first_not_finite, faults.min())
        return records

    def finish(self, value_in: Callable[[int], object]) -> dict[str, Names]:
        """Given how to find a row's value as it was written."""
        has_splits(sorted(self._split_names[self._used_splits]), self._origin)
        if count := self._not_finite:
            row = int(self._first_not_finite)
            cell = str(value_in(row))[:60]
            raise UserError(
                f"{self._origin}, data row {row + 1}: column {self._columns.value!r} holds {cell!r}, "
                f"which is not a finite number{f' ({count:,} such rows)' if count > 1 else ''}.\n"
                "Correct it, or leave the cell empty to skip the row."
            )
        return {mode: self._names[n][self._used[n]] for n, mode in enumerate(self._columns.modes)}

    def renumbered(self, records: NDArray[np.void]) -> NDArray[np.void]:
        """In place, for the names that `finish` gives. The order of the codes stays."""
        for used, codes in zip(self._used, records["codes"].T, strict=True):
            codes[:] = (used.cumsum() - 1)[codes]
        return records


def value_reading(db: DuckDBPyConnection, table: str, column: str, origin: str) -> str:
    """An expression for a column of text as values: NaN for an empty cell, and infinity for what is no number."""
    text, fix = quoted(column), "Save the values with a decimal point and no thousands marks."
    number = number_reading(db, table, text, f"{origin}: column {column!r}", fix)
    return f"CASE WHEN {text} NOT IN ({MISSING}) THEN coalesce(nullif({number}, 'nan'), 'inf') ELSE 'nan' END"
