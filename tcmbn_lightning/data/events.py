"""Event sequences as ragged arrays with sparse labels."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamkit.splits import Split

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

    @property
    def label_events(self) -> Indices:
        """The event that each of `label_ids` belongs to."""
        return np.repeat(np.arange(len(self.times)), np.diff(self.label_starts))

    def median_gap(self) -> float:
        return float(np.median(np.delete(np.diff(self.times), self.starts[1:-1] - 1)))

    def spans(self, split: Split) -> Indices:
        """[sequences, 2]: for each sequence with an event to predict in the split, its start and that event's end."""
        predicted = self.splits == split
        predicted[self.starts[:-1]] = False
        stops = np.maximum.reduceat(predicted * np.arange(1, len(predicted) + 1), self.starts[:-1])
        return np.column_stack([self.starts[:-1], stops])[stops > 0]

    def training_rates(self, labels: int) -> NDArray[np.float64]:
        """The share of training events that hold each label."""
        training = self.splits == Split.TRAIN
        return np.bincount(self.label_ids[training[self.label_events]], minlength=labels) / max(training.sum(), 1)

    def group_sizes(self, members: list[int]) -> Indices:
        """For each training event, how many of these labels it holds."""
        held = np.bincount(self.label_events[np.isin(self.label_ids, members)], minlength=len(self.times))
        return held[self.splits == Split.TRAIN]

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


def offsets_of(lengths: NDArray[np.integer | np.bool_]) -> Indices:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
