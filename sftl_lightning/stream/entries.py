"""A tensor's entries, which every source becomes."""

import unicodedata
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from streamkit.arrays import Floats, Indices
from streamkit.errors import UserError
from streamkit.tables.ids import plain_id
from streamkit.tables.names import column_key
from streamkit.tables.read import file_and_row
from streamkit.tables.splits import Split

Names = NDArray[np.object_]
# Series have a step where half of their gaps are this near it. Timestamps come in bursts where pauses are this long.
REGULAR, BURSTS = 0.1, 10


@dataclass(frozen=True)
class TensorColumns:
    modes: list[str]
    time: str
    value: str

    def __post_init__(self) -> None:
        if len({*map(column_key, self.names(True)), "split"}) < len(self.modes) + 3:
            raise UserError(
                f"The modes {self.modes}, the time {self.time!r} and the value {self.value!r} must be different "
                "columns, and none may be called 'split'."
            )

    def names(self, with_value: bool) -> list[str]:
        return [*self.modes, self.time, *([self.value] if with_value else [])]


def record_type(modes: int) -> np.dtype:
    """`row` counts the source's data rows from 0. `codes` gives each object's place in its mode's sorted names."""
    return np.dtype([("row", "i8"), ("time", "f8"), ("split", "i1"), ("codes", "i4", modes), ("value", "f8")])


@dataclass(frozen=True)
class Entries:
    """Sorted by every field from `time` on, so that the source's row order cannot show even in rounding."""

    names: dict[str, Names]
    records: NDArray[np.void]
    time_unit: str
    origin: str
    """The source, for messages."""
    first_rows: dict[str, int] = field(default_factory=dict)
    """Where each of its files starts."""

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Entries:
        return self._with(self.records[rows], rows)

    def with_values(self, values: Floats) -> Entries:
        records = self.records.copy()
        records["value"] = values
        return self._with(records, slice(None))

    def _with(self, records: NDArray[np.void], rows: slice | NDArray[Any]) -> Entries:
        """The checksums are slow to make, so any that are known go along."""
        part = replace(self, records=records)
        if "series" in vars(self):
            vars(part)["series"] = self.series[rows]
        return part

    @property
    def times(self) -> Floats:
        return np.ascontiguousarray(self.records["time"])

    @property
    def values(self) -> Floats:
        return np.ascontiguousarray(self.records["value"])

    @property
    def object_count(self) -> int:
        """Of the whole source, of which these entries may be a part."""
        return sum(map(len, self.names.values()))

    def of_split(self, split: Split) -> Entries:
        return self[self.records["split"] == split]

    def objects(self, mode: str) -> tuple[Names, Indices]:
        """The mode's objects that occur here, and each entry's place among them."""
        codes, places = np.unique(self.records["codes"][:, list(self.names).index(mode)], return_inverse=True)
        return self.names[mode][codes], places

    @cached_property
    def series(self) -> Indices:
        """For each entry, a checksum of its objects' names that is the same in every table."""
        checksums = np.zeros(len(self), np.uint64)
        for names, places in map(self.objects, sorted(self.names)):
            checksums = hash_array(checksums ^ hash_array(names, categorize=False)[places])
        return checksums.view(np.int64)

    def cells(self) -> dict[str, Names]:
        """Each entry's object, by mode."""
        return {mode: names[self.records["codes"][:, n]] for n, (mode, names) in enumerate(self.names.items())}

    def titles(self) -> list[str]:
        return [*map(", ".join, zip(*self.cells().values(), strict=True))]

    def name_row(self, entry: int) -> str:
        file, row = file_and_row(self.first_rows, self.origin, self.records["row"][entry])
        return f"{file}, data row {row}"


def object_name(cell: object) -> str:
    return plain_id(unicodedata.normalize("NFC", str(cell)).replace("\xa0", " ").strip())


def median_gap(times: Floats) -> float:
    """Between timestamps, or 1 where there is only one."""
    gaps = np.diff(np.unique(times))
    return float(np.median(gaps)) if len(gaps) else 1.0


def series_gaps(times: Floats, series: Indices) -> Floats:
    """Between each series' timestamps or, where none has two, the one between all."""
    order = np.argsort(series, kind="stable")
    gaps = np.diff(times[order])[np.diff(series[order]) == 0]
    return gaps[gaps > 0] if gaps.any() else np.array([median_gap(times)])


def series_step(entries: Entries) -> float:
    """Shorter than the median, since missing values only make gaps longer."""
    return float(np.quantile(series_gaps(entries.times, entries.series), 1 / 3, method="lower"))


def stream_step(times: Floats, series: Indices) -> float:
    """The gap between timestamps or, where series are read in turn, between rounds."""
    gap, own, gaps = median_gap(times), series_gaps(times, series), np.sort(np.diff(times, append=times[-1]))
    step = float(np.median(own))
    if np.mean(np.abs(own / step - 1) < REGULAR) >= 0.5 and step > (1 + REGULAR) * gap:
        return step
    pause = min(float(gaps[gaps.cumsum().searchsorted(gaps.sum() / 2)]), step)
    return pause if pause > BURSTS * gap else gap
