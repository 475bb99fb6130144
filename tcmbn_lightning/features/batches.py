"""Cuts examples into windows, the runs of events that a model reads at once, and makes the batch of any windows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamkit.arrays import Indices, offsets_of, ranges
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.batch import Batch, Counts, Sequences, Sparse
from tcmbn_lightning.features.habits import Scales, habits_of
from tcmbn_lightning.features.tally import saved_tallies, tallies_of

# A batch that is not trained on has about this many events × labels, and no more events than this.
EVALUATION_CELLS, EVALUATION_EVENTS = 2**19, 2**12


class Windows(NamedTuple):
    """Window w reads from event `starts[w]` on, and answers the examples from `bounds[w]` to `bounds[w + 1]`."""

    starts: Indices
    bounds: Indices
    lengths: Indices
    """How many events it reads."""


def windows_of(events: Events, examples: Examples, size: int) -> Windows:
    """A long sequence's windows overlap by half, so that no answer rests on less than half a window."""
    origins, step = events.starts[examples.entities], size // 2
    starts = origins + step * np.maximum((examples.latest + 1 - origins - size) // step + 1, 0)
    bounds = np.flatnonzero(np.diff(starts, prepend=-1, append=-1))
    bounds = bounds if len(bounds) else np.zeros(1, np.int64)
    return Windows(starts := starts[bounds[:-1]], bounds, examples.latest[bounds[1:] - 1] + 1 - starts)


class Batches:
    """Of these examples, with the features that the schema names.

    Args:
        window: the most events that a model reads at once, and one that it predicts.
    """

    def __init__(self, events: Events, examples: Examples, schema: Schema, window: int) -> None:
        self._events, self._examples, self._labels = events, examples, len(schema.labels)
        self._features, self.windows = schema.features, windows_of(events, examples, window)
        self._example_counts = np.diff(self.windows.bounds)
        self._opens_sequence = np.isin(self.windows.starts, events.starts)
        self.sizes = self.windows.lengths if "sequences" in schema.features else self._example_counts
        """Each window's rows in a batch."""
        self.most_rows = min(EVALUATION_EVENTS, EVALUATION_CELLS // self._labels)
        self._saved = saved_tallies(events, self._labels) if "counts" in schema.features else None
        self._scales = Scales.of(schema) if "habits" in schema.features else None

    def of(self, chosen: Indices) -> Batch:
        events, examples, features = self._events, self._examples_in(chosen), dict[str, Any]()
        if "sequences" in self._features:
            features["sequences"] = self._sequences(chosen, examples)
        if self._saved:
            tallies = tallies_of(events, examples, self._labels, self._saved)
            so_far = examples.latest + 1 - events.starts[examples.entities]
            counts = self._sparse(np.diff(tallies.offsets), tallies.rows["label"], tallies.rows["count"])
            features["counts"] = Counts(_floats(so_far), counts)
            if self._scales:
                features["habits"] = habits_of(events, examples, tallies, self._scales)
        targets = self._label_sets(examples.latest + 1, examples.until)
        gaps = events.times[examples.until] - examples.as_of
        return Batch(targets, _floats(gaps), features, examples.size + int(self._opens_sequence[chosen].sum()))

    def in_order(self) -> Iterator[tuple[Examples, Batch]]:
        """All the examples, in large batches."""
        for chosen in np.split(np.arange(len(self.sizes)), cuts_of(self.sizes, self.most_rows)[1:]):
            yield self._examples_in(chosen), self.of(chosen)

    def _examples_in(self, chosen: Indices) -> Examples:
        return self._examples.take(ranges(self.windows.bounds[chosen], self._example_counts[chosen]))

    def _sequences(self, chosen: Indices, examples: Examples) -> Sequences:
        starts, lengths, times = self.windows.starts[chosen], self.windows.lengths[chosen], self._events.times
        rows, offsets, latest = ranges(starts, lengths), offsets_of(lengths), None
        if len(rows) > examples.size:
            latest = torch.from_numpy(examples.latest + (offsets[:-1] - starts).repeat(self._example_counts[chosen]))
        elapsed = _floats(times[rows] - times[starts].repeat(lengths))
        return Sequences(elapsed, self._label_sets(rows, rows), offsets, latest)

    def _label_sets(self, firsts: Indices, lasts: Indices) -> Sparse:
        """A row for each run of events, with the labels that they hold."""
        starts = self._events.label_starts[firsts]
        sizes = self._events.label_starts[lasts + 1] - starts
        labels = self._events.label_ids[ranges(starts, sizes)]
        return self._sparse(sizes, labels, np.ones(len(labels), np.float32))

    def _sparse(self, sizes: Indices, labels: np.ndarray, values: np.ndarray) -> Sparse:
        rows, columns = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)), torch.from_numpy(labels.astype(np.int64))
        return Sparse(rows, columns, _floats(values), (len(sizes), self._labels))


def cuts_of(sizes: Indices, most: int) -> Indices:
    """Where each run of about so many rows starts."""
    return np.unique(offsets_of(sizes)[:-1] // most, return_index=True)[1]


def _floats(numbers: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, np.float32))
