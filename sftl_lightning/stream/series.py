"""The stream's series, each one combination of objects: their names, their usual steps and their signs."""

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sftl_lightning.inference.compiled import compiled_loop
from sftl_lightning.inference.records import appended, check_range, like
from sftl_lightning.stream.entries import Entries, Names, record_type
from streamkit.arrays import Flags, Floats, Indices

MOST_SERIES, LATEST_GAPS, LATEST_ERRORS, LARGEST_SURPRISE = 100_000, 31, 300, 20.0
# So many values, none of them negative, show that a series cannot be.
FEWEST_FOR_A_SIGN = 20


class SeriesRows(NamedTuple):
    codes: Indices
    """Its object's number in each mode."""
    counts: Indices
    """How many of its timestamps were learned."""
    firsts: Floats
    lasts: Floats
    gaps: np.ndarray
    """The latest, in a ring."""
    unsigned: Floats
    """The times between which it was known to have no negative value."""
    excesses: Floats
    """The mean square of its latest errors in standard deviations, and of how many."""


class SeriesTable:
    """Numbers the first `MOST_SERIES`. Later ones, as a sparse tensor has them, are all -1."""

    def __init__(self, modes: list[str]) -> None:
        self.objects: dict[str, dict[str, int]] = {mode: {} for mode in modes}
        self.numbers: dict[int, int] = {}
        """By checksum."""
        self.rows = _new_rows(np.empty((0, len(modes)), np.int64))
        self.is_whole = True
        """False where the stream began before it kept this table."""
        self.unsigned = np.inf, np.inf
        """As for a series, but of the whole stream."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_full(self) -> bool:
        return len(self) >= MOST_SERIES

    @property
    def learned(self) -> Indices:
        return np.flatnonzero(self.rows.counts[: len(self)])

    def find(self, entries: Entries) -> Indices:
        places, checksums = pd.factorize(entries.series)
        return np.array([self.numbers.get(checksum, -1) for checksum in checksums.tolist()], np.int64)[places]

    def add(self, entries: Entries) -> Entries:
        """Their series, which are all new. Returns the first entry of each, in the order of their numbers."""
        firsts = entries[np.sort(np.unique(entries.series, return_index=True)[1])[: MOST_SERIES - len(self)]]
        codes = []
        for mode, known in self.objects.items():
            names, places = firsts.objects(mode)
            codes.append([known.setdefault(name, len(known)) for name in names[places]])
        self.rows = appended(self.rows, len(self), _new_rows(np.column_stack(codes)))
        self.numbers.update(zip(firsts.series.tolist(), range(len(self), len(self) + len(firsts)), strict=True))
        return firsts

    def follow(self, numbers: Indices, times: Floats, values: Floats) -> None:
        """Take in learned entries."""
        _follow(self.rows, numbers, times, values)
        negative = float(times[values < 0].min(initial=self.unsigned[1]))
        self.unsigned = float(times.min(initial=self.unsigned[0])), negative

    def excesses(self, numbers: Indices, surprises: Floats) -> Floats:
        """Each entry's, before it takes in that entry's surprise. NaN is none."""
        found = np.ones(len(numbers))
        _follow_excesses(self.rows.excesses, numbers, surprises, found)
        return found

    def cannot_be_negative(self, numbers: Indices, times: Floats | float) -> Flags:
        """By what was learned before these times."""
        found = np.full(len(numbers), self.is_whole) & (self.unsigned[0] < times) & (times <= self.unsigned[1])
        if self.is_whole and len(self):
            since, until = self.rows.unsigned[numbers].T
            found |= (numbers >= 0) & (since < times) & (times <= until)
        return found

    def steps(self, numbers: Indices) -> Floats:
        """A short one of each series' latest gaps, since missing values only make them longer. NaN for none."""
        gaps = np.sort(self.rows.gaps[numbers], axis=1)
        return gaps[np.arange(len(gaps)), np.isfinite(gaps).sum(axis=1) // 3].astype(float)

    def names(self, numbers: Indices) -> dict[str, Names]:
        return {mode: names[self.rows.codes[numbers, n]] for n, (mode, names) in enumerate(self._names().items())}

    def codes_of(self, entries: Entries) -> Indices:
        """-1 for an object that none of the series has."""
        columns = []
        for mode, known in self.objects.items():
            names, places = entries.objects(mode)
            columns.append(np.array([known.get(name, -1) for name in names], np.int64)[places])
        return np.column_stack(columns)

    def queries(self, numbers: Indices, times: Floats, time_unit: str) -> Entries:
        records = np.zeros(len(numbers), record_type(len(self.objects)))
        records["row"], records["time"], records["codes"] = np.arange(len(numbers)), times, self.rows.codes[numbers]
        return Entries(self._names(), records, time_unit, "the stream's series")

    def state_dict(self) -> dict[str, Any]:
        return {
            # One text loads far sooner than its many names would.
            "objects": json.dumps([list(names) for names in self.objects.values()]),
            "checksums": np.fromiter(self.numbers, np.int64, len(self)),
            "rows": {name: column[: len(self)] for name, column in self.rows._asdict().items()},
            "is_whole": self.is_whole,
            "unsigned": self.unsigned,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = like(self.rows, SeriesRows(**state["rows"]))
        self.numbers = dict(zip(state["checksums"].tolist(), range(len(self.rows.counts)), strict=True))
        for known, names, codes in zip(
            self.objects.values(), json.loads(state["objects"]), self.rows.codes.T, strict=True
        ):
            known.update(zip(names, range(len(names)), strict=True))
            check_range(codes, len(known))
        self.is_whole, self.unsigned = state["is_whole"], tuple(state["unsigned"])

    def _names(self) -> dict[str, Names]:
        return {mode: np.array(list(known), object) for mode, known in self.objects.items()}


def _new_rows(codes: Indices) -> SeriesRows:
    count = len(codes)
    gaps, unsigned = np.full((count, LATEST_GAPS), np.nan, np.float32), np.full((count, 2), np.inf)
    return SeriesRows(
        codes,
        np.zeros(count, np.int64),
        np.zeros(count),
        np.zeros(count),
        gaps,
        unsigned,
        np.tile([1.0, 0], (count, 1)),
    )


@compiled_loop()
def _follow(rows: SeriesRows, numbers: Indices, times: Floats, values: Floats) -> None:
    for entry in range(len(numbers)):
        number, time = numbers[entry], times[entry]
        if number < 0:
            continue
        if values[entry] < 0:
            rows.unsigned[number, 1] = min(rows.unsigned[number, 1], time)
        count = rows.counts[number]
        if not count:
            rows.firsts[number] = time
        elif time > rows.lasts[number]:
            rows.gaps[number, count % LATEST_GAPS] = time - rows.lasts[number]
        else:
            continue
        rows.counts[number], rows.lasts[number] = count + 1, time
        if count + 1 == FEWEST_FOR_A_SIGN:
            rows.unsigned[number, 0] = time


@compiled_loop()
def _follow_excesses(excesses: Floats, numbers: Indices, surprises: Floats, found: Floats) -> None:
    for entry in range(len(numbers)):
        if numbers[entry] >= 0:
            own = excesses[numbers[entry]]
            found[entry] = own[0]
            if not np.isnan(surprises[entry]):
                own[1] = min(own[1] + 1, LATEST_ERRORS)
                own[0] += (min(surprises[entry] ** 2, LARGEST_SURPRISE**2) - own[0]) / (own[1] + 10)
