"""Event sequences as ragged arrays with sparse labels."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamkit.arrays import Flags, Floats, Floats32, Indices, first_from, offsets_of, ranges
from streamkit.tables.splits import Split
from tcmbn_lightning.data.facts import Side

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
    amounts: Floats32 | None = None
    """Beside `label_ids`, and NaN where one is not known."""
    side: Side | None = None

    @property
    def ends(self) -> Floats:
        """When each entity ends, if ever."""
        return self.side.ends[self.side.owners] if self.side else np.full(len(self.entities), np.inf)

    @property
    def lengths(self) -> Indices:
        return np.diff(self.starts)

    def median_gap(self) -> float:
        gaps = np.delete(np.diff(self.times), self.starts[1:-1] - 1)
        middle = [(len(gaps) - 1) // 2, len(gaps) // 2]
        return float(np.partition(gaps, middle)[middle].sum() / 2) if len(gaps) else math.nan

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

    def label_amounts(self, firsts: Indices, lasts: Indices, labels: int) -> tuple[csr_array, csr_array]:
        """[runs, labels], with the same cells: how many amounts each run of events knows, and their sum."""
        assert self.amounts is not None
        sizes = self.label_starts[lasts + 1] - (starts := self.label_starts[firsts])
        amounts = self.amounts[rows := ranges(starts, sizes)]
        cells = np.where(np.isnan(amounts), 0, 1 + 1j * amounts), self.label_ids[rows], offsets_of(sizes)
        both = csr_array(cells, (len(sizes), labels))
        both.sum_duplicates()
        return both.real, both.imag

    def of_sequences(self, sequences: Indices) -> Events:
        """One may be taken several times."""
        if np.array_equal(sequences, np.arange(len(self.entities))):
            return self
        return self._taken(sequences, *_ragged(self.starts, sequences))

    def before(self, moment: float) -> Events:
        """Without the entities that have no event by then."""
        return self.only(self.times < moment)

    def only(self, kept: Flags) -> Events:
        """These events, and the entities that have any of them."""
        if kept.all():
            return self
        lengths = np.diff(offsets_of(kept)[self.starts])
        return self._taken(np.flatnonzero(lengths), np.flatnonzero(kept), offsets_of(lengths[lengths > 0]))

    def first_since(self, moments: Floats, sequences: Indices) -> Indices:
        """Each of these sequences' first event from its moment on, or its end."""
        return first_from(self.times, self.starts[sequences], self.starts[sequences + 1], moments)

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
        all_ids = np.insert(self.label_ids, places := self.label_starts[ends].repeat(sizes), label_ids)
        amounts = None if self.amounts is None else np.insert(self.amounts, places, np.nan)
        starts, label_starts = self.starts + np.arange(len(self.starts)), offsets_of(all_sizes)
        times, splits = np.insert(self.times, ends, times), np.insert(self.splits, ends, Split.TEST)
        return Events(self.entities, starts, times, splits, label_starts, all_ids, amounts, self.side)

    def training_rates(self, labels: int) -> Floats:
        """The share of training events that hold each label."""
        training = self.splits == Split.TRAIN
        held = self.label_ids[np.repeat(training, np.diff(self.label_starts))]
        return np.bincount(held, minlength=labels) / max(training.sum(), 1)

    def relabelled(self, new_ids: NDArray[np.int32]) -> Events:
        """Label m becomes `new_ids[m]`, and is dropped where that is negative."""
        label_ids = new_ids[self.label_ids]
        kept = label_ids >= 0
        label_starts, amounts = offsets_of(kept)[self.label_starts], self._amounts_at(kept)
        return replace(self, label_ids=label_ids[kept], label_starts=label_starts, amounts=amounts)

    def fingerprint(self) -> int:
        checksum = 0
        for array in (self.starts, self.times, self.splits, self.label_starts, self.label_ids):
            checksum = zlib.crc32(array.data, checksum)
        return checksum

    def _taken(self, sequences: Indices, events: Indices, starts: Indices) -> Events:
        rows, label_starts = _ragged(self.label_starts, events)
        own = self.entities[sequences], starts, self.times[events], self.splits[events], label_starts
        return Events(
            *own, self.label_ids[rows], self._amounts_at(rows), self.side and self.side.of_sequences(sequences)
        )

    def _amounts_at(self, rows: Indices | Flags) -> Floats32 | None:
        return None if self.amounts is None else self.amounts[rows]


def _ragged(starts: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """The places of the chosen rows' items, and where each row starts among them."""
    sizes = starts[chosen + 1] - starts[chosen]
    return ranges(starts[chosen], sizes), offsets_of(sizes)
