"""Event sequences as ragged arrays with sparse labels."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamkit.arrays import Floats, Floats32, Indices, offsets_of, ranges
from streamkit.tables.splits import Split

SAMPLE_EVENTS = 8000


@dataclass(frozen=True)
class Events:
    """Sequence s is events `starts[s]` to `starts[s + 1]`, in time order.

    Event e happens at `times[e]`, lies in `splits[e]`, and holds `label_ids[label_starts[e] : label_starts[e + 1]]`.
    """

    entities: NDArray[np.object_]
    starts: Indices
    times: Floats
    splits: NDArray[np.int8]
    label_starts: Indices
    label_ids: NDArray[np.int32]

    @property
    def lengths(self) -> Indices:
        return np.diff(self.starts)

    def median_gap(self) -> float:
        gaps = np.delete(np.diff(self.times), self.starts[1:-1] - 1)
        return float(np.median(gaps)) if len(gaps) else math.nan

    def predicted(self, split: Split) -> Indices:
        """The split's events that are not their sequence's first."""
        chosen = self.splits == split
        chosen[self.starts[:-1]] = False
        return np.flatnonzero(chosen)

    def training_sample(self) -> Indices:
        """A fixed draw from the training events that are predicted."""
        return np.random.default_rng(0).permutation(self.predicted(Split.TRAIN))[:SAMPLE_EVENTS]

    def gaps_before(self, events: Indices) -> Floats:
        return self.times[events] - self.times[events - 1]

    def gaps_of(self, latest: Indices, until: Indices) -> Floats:
        """In training: from each event to the next or, where `until` is no later, to the end of the period."""
        return np.where(until > latest, self.times[until], self.period(Split.TRAIN)[1]) - self.times[latest]

    def multi_hot(self, events: Indices, labels: int) -> Floats32:
        return self.label_counts(events, events, labels).toarray()

    def labels_in(self, firsts: Indices, lasts: Indices) -> tuple[Indices, NDArray[np.int32]]:
        """How many labels each run of events holds, and those labels end to end."""
        sizes = self.label_starts[lasts + 1] - (starts := self.label_starts[firsts])
        return sizes, self.label_ids[ranges(starts, sizes)]

    def label_counts(self, firsts: Indices, lasts: Indices, labels: int) -> csr_array:
        """[runs, labels]: how many of each run of events hold each label."""
        sizes, held = self.labels_in(firsts, lasts)
        counts = csr_array((np.ones(len(held), np.float32), held, offsets_of(sizes)), (len(sizes), labels))
        counts.sum_duplicates()
        return counts

    def of_sequences(self, sequences: Indices) -> Events:
        """One may be taken several times."""
        if np.array_equal(sequences, np.arange(len(self.entities))):
            return self
        events, starts = _ragged(self.starts, sequences)
        rows, label_starts = _ragged(self.label_starts, events)
        times, splits = self.times[events], self.splits[events]
        return Events(self.entities[sequences], starts, times, splits, label_starts, self.label_ids[rows])

    def before(self, moment: float) -> Events:
        """Without the entities that have no event by then."""
        if (kept := self.times < moment).all():
            return self
        rows, label_starts = _ragged(self.label_starts, np.flatnonzero(kept))
        lengths = np.diff(offsets_of(kept)[self.starts])
        times, splits, starts = self.times[kept], self.splits[kept], offsets_of(lengths[lengths > 0])
        return Events(self.entities[lengths > 0], starts, times, splits, label_starts, self.label_ids[rows])

    def first_since(self, moments: Floats, sequences: Indices) -> Indices:
        """Each of these sequences' first event from its moment on, or its end."""
        low, high = self.starts[sequences], self.starts[sequences + 1]
        while (open_ := low < high).any():
            middle = np.minimum((low + high) // 2, len(self.times) - 1)
            is_before = open_ & (self.times[middle] < moments)
            low, high = np.where(is_before, middle + 1, low), np.where(open_ & ~is_before, middle, high)
        return low

    def without_lone_events(self) -> Events:
        return self.of_sequences(np.flatnonzero(self.lengths > 1))

    def period(self, split: Split) -> tuple[float, float]:
        """The times of its first and last events."""
        times = self.times[self.splits == split]
        return float(times.min(initial=math.inf)), float(times.max(initial=-math.inf))

    def extended(self, times: Floats, sizes: Indices, label_ids: Indices) -> Events:
        """Each sequence with one more event, which holds so many of the labels."""
        ends = self.starts[1:]
        all_sizes = np.insert(np.diff(self.label_starts), ends, sizes)
        all_ids = np.insert(self.label_ids, self.label_starts[ends].repeat(sizes), label_ids)
        starts, label_starts = self.starts + np.arange(len(self.starts)), offsets_of(all_sizes)
        times, splits = np.insert(self.times, ends, times), np.insert(self.splits, ends, Split.TEST)
        return Events(self.entities, starts, times, splits, label_starts, all_ids)

    def training_rates(self, labels: int) -> Floats:
        """The share of training events that hold each label."""
        training = self.splits == Split.TRAIN
        held = self.label_ids[np.repeat(training, np.diff(self.label_starts))]
        return np.bincount(held, minlength=labels) / max(training.sum(), 1)

    def relabelled(self, new_ids: NDArray[np.int32]) -> Events:
        """Label m becomes `new_ids[m]`, and is dropped where that is negative."""
        label_ids = new_ids[self.label_ids]
        kept = label_ids >= 0
        return replace(self, label_ids=label_ids[kept], label_starts=offsets_of(kept)[self.label_starts])

    def fingerprint(self) -> int:
        checksum = 0
        for array in (self.starts, self.times, self.splits, self.label_starts, self.label_ids):
            checksum = zlib.crc32(array.data, checksum)
        return checksum


def _ragged(starts: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """The places of the chosen rows' items, and where each row starts among them."""
    sizes = starts[chosen + 1] - starts[chosen]
    return ranges(starts[chosen], sizes), offsets_of(sizes)
