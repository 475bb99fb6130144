"""Telling the rows that a stream has already learned, as a retried or overlapping frame brings them."""

from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from sftl_lightning.stream.entries import Entries
from streamkit.arrays import Flags, Indices
from streamkit.tables.splits import Split

LATE = "rows are older than the stream's latest time, and were skipped"


class LatestRows(NamedTuple):
    """The stream's latest time. Older rows are skipped, so only those of this time could be learned twice."""

    time: float
    checksums: Indices
    """Of the entries learned at it, sorted."""

    def repeats(self, entries: Entries) -> Flags:
        """A row that was learned n times is a repeat for its first n copies."""
        repeated = (entries.times == self.time) & (entries.records["split"] == Split.TRAIN)
        if repeated.any():
            checksums = _checksums(entries[repeated])
            order = np.argsort(checksums, kind="stable")
            copies = np.arange(len(order)) - checksums[order].searchsorted(checksums[order])
            first, last = (self.checksums.searchsorted(checksums[order], side) for side in ("left", "right"))
            repeated[np.flatnonzero(repeated)[order]] = copies < last - first
        return repeated

    def late(self, entries: Entries) -> Flags:
        """The rows that come too late to be learned or forecast."""
        return entries.times < self.time

    def after(self, learned: Entries) -> LatestRows:
        if not len(learned):
            return self
        time = float(learned.records["time"][-1])
        kept = self.checksums if time == self.time else self.checksums[:0]
        return LatestRows(time, np.sort(np.r_[kept, _checksums(learned[learned.times == time])]))


def _checksums(entries: Entries) -> Indices:
    return entries.series ^ hash_array(entries.values).view(np.int64)
