"""Sorted entries in a temporary file, read back a chunk at a time, so that memory does not grow with the stream."""

import bisect
import hashlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sftl_lightning.data.codes import SAMPLE, sample_of
from sftl_lightning.stream.entries import Entries, Names, record_type, series_step
from streamkit.arrays import Indices
from streamkit.tables.splits import Split

ENTRIES_FOR_A_STEP = 100_000


def fingerprint_of(names: dict[str, Names], batches: Iterable[NDArray[np.void]]) -> str:
    """Of sorted entries, whichever rows of a table they were."""
    digests = {field: hashlib.sha256() for field in ("time", "split", "codes", "value")}
    for records in batches:
        for field, digest in digests.items():
            digest.update(records[field].tobytes())
    parts = [digest.hexdigest() for digest in digests.values()], [found.tolist() for found in names.values()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def count_repeats(records: NDArray[np.void]) -> int:
    """Of sorted entries: those of the same series and time as the one before."""
    same = records["time"][1:] == records["time"][:-1]
    for codes in records["codes"].T:
        same &= codes[1:] == codes[:-1]
    return int(same.sum())


class SortedEntries:
    def __init__(
        self,
        names: dict[str, Names],
        batches: Iterable[NDArray[np.void]],
        time_unit: str,
        origin: str,
        first_rows: dict[str, int] | None = None,
    ) -> None:
        self.names, self.time_unit, self.origin = names, time_unit, origin
        self._none = Entries(names, np.empty(0, record_type(len(names))), time_unit, origin, first_rows or {})
        self._type = record_type(len(names))
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.split_sizes = np.zeros(len(Split), np.int64)
        self.timestamps = self.repeats = 0
        self.fingerprint = fingerprint_of(names, self._written(batches))

    def _written(self, batches: Iterable[NDArray[np.void]]) -> Iterator[NDArray[np.void]]:
        latest, before = -np.inf, self._none.records
        for records in filter(len, batches):
            self._file.write(records.tobytes())
            self.split_sizes += np.bincount(records["split"], minlength=len(Split))
            self.timestamps += int(np.count_nonzero(np.diff(records["time"], prepend=latest)))
            self.repeats += count_repeats(records) + count_repeats(np.r_[before, records[:1]])
            latest, before = records["time"][-1], records[-1:]
            yield records

    def __len__(self) -> int:
        return int(self.split_sizes.sum())

    def read(self, start: int, stop: int) -> Entries:
        self._file.seek(start * self._type.itemsize)
        records = np.frombuffer(self._file.read((stop - start) * self._type.itemsize), self._type)
        return replace(self._none, records=records)

    def take(self, places: Indices) -> Entries:
        self._file.flush()
        return replace(self._none, records=np.array(np.memmap(self._file, self._type, "r")[places]))

    def sample(self) -> Entries:
        """To look for codes in."""
        parts = (self.read(start, start + SAMPLE).records for start in range(0, len(self), SAMPLE))
        return replace(
            self._none,
            records=np.concatenate([self._none.records, *(sample_of(own, SAMPLE / len(self)) for own in parts)]),
        )

    @cached_property
    def step(self) -> float:
        """Of the series, at the start."""
        return series_step(self.read(0, min(len(self), ENTRIES_FOR_A_STEP)))

    def place_after(self, time: float) -> int:
        return bisect.bisect_right(range(len(self)), time, key=self._time)

    def timestamp_end(self, entry: int) -> int:
        """The place after the last entry of this one's timestamp."""
        return self.place_after(self._time(min(entry, len(self) - 1)))

    def spans(self, start: int, size: int, cuts: Sequence[int] = ()) -> Iterator[tuple[int, int]]:
        """Runs of whole timestamps, each of at least `size` entries unless a cut or the end comes first."""
        while start < len(self):
            stops = [self.timestamp_end(start + size - 1), *(cut for cut in cuts if cut > start)]
            yield start, (start := min(stops))

    def _time(self, entry: int) -> float:
        return self.read(entry, entry + 1).records["time"][0]
