"""Event sequences as ragged arrays with sparse labels."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamkit.compiling import jit
from streamkit.tables.splits import Split

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Events:
    """Sequence s is events `starts[s]` to `starts[s + 1]`, in time order.

    Event e happens at `times[e]`, lies in `splits[e]`, and holds `label_ids[label_starts[e] : label_starts[e + 1]]`.
    """

    entities: NDArray[np.object_]
    starts: Indices
    times: NDArray[np.float64]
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

    def gaps(self, split: Split) -> NDArray[np.float64]:
        """The time before each of the split's predicted events."""
        predicted = self.predicted(split)
        return self.times[predicted] - self.times[predicted - 1]

    def multi_hot(self, events: Indices, labels: int) -> NDArray[np.float32]:
        rows, starts = _ragged(self.label_starts, events)
        held = np.zeros((len(events), labels), np.float32)
        held[np.arange(len(events)).repeat(np.diff(starts)), self.label_ids[rows]] = 1
        return held

    def of_sequences(self, sequences: Indices) -> "Events":
        """One may be taken several times."""
        if np.array_equal(sequences, np.arange(len(self.entities))):
            return self
        events, starts = _ragged(self.starts, sequences)
        rows, label_starts = _ragged(self.label_starts, events)
        times, splits = self.times[events], self.splits[events]
        return Events(self.entities[sequences], starts, times, splits, label_starts, self.label_ids[rows])

    def first(self, counts: Indices) -> "Events":
        """So many of each sequence's events."""
        kept = np.arange(len(self.times)) < (self.starts[:-1] + counts).repeat(self.lengths)
        sizes = np.diff(self.label_starts)
        labels = offsets_of(sizes[kept]), self.label_ids[kept.repeat(sizes)]
        return Events(self.entities, offsets_of(counts), self.times[kept], self.splits[kept], *labels)

    def extended(self, times: NDArray[np.float64], sizes: Indices, label_ids: Indices) -> "Events":
        """Each sequence with one more event, which holds so many of the labels. Only these events are test."""
        ends = self.starts[1:]
        return Events(
            entities=self.entities,
            starts=self.starts + np.arange(len(self.starts)),
            times=np.insert(self.times, ends, times),
            splits=np.insert(np.full_like(self.splits, Split.TRAIN), ends, Split.TEST),
            label_starts=offsets_of(np.insert(np.diff(self.label_starts), ends, sizes)),
            label_ids=np.insert(self.label_ids, self.label_starts[ends].repeat(sizes), label_ids),
        )

    def with_open_ends(self) -> "Events":
        """An empty event closes each sequence, to stand for the next."""
        none = np.zeros(len(self.entities), np.int64)
        return self.extended(self.times[self.starts[1:] - 1], none, none[:0])

    def training_rates(self, labels: int) -> NDArray[np.float64]:
        """The share of training events that hold each label."""
        training = self.splits == Split.TRAIN
        held = self.label_ids[np.repeat(training, np.diff(self.label_starts))]
        return np.bincount(held, minlength=labels) / max(training.sum(), 1)

    def group_sizes(self, members: NDArray[np.bool_]) -> Indices:
        """[n] is the number of training events that hold n of the labels that `members` marks."""
        return _group_sizes(members, self.splits == Split.TRAIN, self.label_starts, self.label_ids)

    def relabelled(self, new_ids: NDArray[np.int32]) -> "Events":
        """Label m becomes `new_ids[m]`, and is dropped where that is negative."""
        label_ids = new_ids[self.label_ids]
        kept = label_ids >= 0
        return replace(self, label_ids=label_ids[kept], label_starts=offsets_of(kept)[self.label_starts])

    def fingerprint(self) -> int:
        checksum = 0
        for array in (self.starts, self.times, self.splits, self.label_starts, self.label_ids):
            checksum = zlib.crc32(array.data, checksum)
        return checksum


@jit("(b1[::1], b1[::1], i8[::1], i4[::1])")
def _group_sizes(
    members: NDArray[np.bool_], counted: NDArray[np.bool_], label_starts: Indices, label_ids: NDArray[np.int32]
) -> Indices:
    sizes = np.zeros(len(members) + 1, np.int64)
    for event in range(len(counted)):
        size = 0
        for row in range(label_starts[event], label_starts[event + 1]):
            size += members[label_ids[row]]
        sizes[size] += counted[event]
    return sizes


def offsets_of(lengths: NDArray[np.integer | np.bool_]) -> Indices:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _ragged(starts: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """The places of the chosen rows' items, and where each row starts among them."""
    sizes = starts[chosen + 1] - starts[chosen]
    new_starts = offsets_of(sizes)
    places = np.repeat(starts[chosen] - new_starts[:-1], sizes)
    places += np.arange(len(places))
    return places, new_starts
