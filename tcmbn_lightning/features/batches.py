"""Cuts examples into windows, the runs of events that a model reads at once, and makes the batch of any windows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamkit.arrays import Floats, Indices, offsets_of, ranges
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.data.schema import AMOUNT, Schema
from tcmbn_lightning.features.amounts import Amounts
from tcmbn_lightning.features.batch import Batch, Counts, Habits, Outcomes, Sequences, Sparse
from tcmbn_lightning.features.described import Describer
from tcmbn_lightning.features.habits import Scales, habits_of
from tcmbn_lightning.features.spans import spans_of
from tcmbn_lightning.features.tally import NOTHING_SAVED, Tallies, saved_tallies, tallies_of
from tcmbn_lightning.features.trends import TrendTable

# A batch that is not trained on has about this many events × labels, and no more events than this.
EVALUATION_CELLS, EVALUATION_EVENTS = 2**19, 2**12
MIXTURE_CELLS = 2**15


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


def apart(examples: Examples) -> Windows:
    """A window for each example, so that a step draws entities and moments freely."""
    return Windows(examples.latest, np.arange(examples.size + 1), np.ones(examples.size, np.int64))


class Batches:
    """Of these examples, with the features that the schema names.

    Args:
        window: the most events that a model reads at once, and one that it predicts.
        moments: those at which the labels' shares are taken. By default they are evenly spread over the examples'.
        period: the times of the first and last events that the examples could have as targets.
    """

    def __init__(
        self,
        events: Events,
        examples: Examples,
        schema: Schema,
        window: int,
        moments: Floats | None = None,
        period: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        self.events, self.examples, self.schema, self._labels = events, examples, schema, len(schema.labels)
        self._features, self._given_moments, self._period = schema.features, moments, period
        self.windows = apart(examples) if schema.horizon else windows_of(events, examples, window)
        self._example_counts, self._ends = np.diff(self.windows.bounds), events.ends
        self._opens_sequence = np.isin(self.windows.starts, events.starts) & (not schema.horizon)
        self.sizes = self.windows.lengths if "sequences" in schema.features else self._example_counts
        """Each window's rows in a batch."""
        self.most_rows = min(EVALUATION_EVENTS, EVALUATION_CELLS // schema.width)
        self._saved = saved_tallies(events, self._labels) if "counts" in schema.features else None
        self._scales = Scales.of(schema) if "habits" in schema.features else None
        inputs = schema.inputs if "habits" in schema.features else None
        self._describer = (
            Describer(events, schema) if inputs and (set(inputs.named()) - {AMOUNT} or inputs.targets) else None
        )
        self._amounts = Amounts(events, inputs) if inputs and inputs.amounts else None

    def of(self, chosen: Indices) -> Batch:
        events, examples, features = self.events, self.examples_in(chosen), dict[str, Any]()
        gaps, clock, horizon = events.times[examples.until] - examples.as_of, self.schema.clock, self.schema.horizon
        if "sequences" in self._features:
            features["sequences"] = self._sequences(chosen, examples)
        if clock and "trends" in self._features:
            features["trends"] = self._trends.of(self._asked(examples))
            features["outcomes"] = outcomes = self._outcomes(examples, clock.tick)
            silences = np.minimum(outcomes.longest.numpy(), self._ends[examples.entities] - examples.as_of)
            gaps = np.where(outcomes.happened, gaps, silences)
        if self._describer:
            features["described"] = self._describer.of(examples)
        if self._amounts:
            counts, sums = events.label_amounts(examples.latest + 1, examples.until, self._labels)
            features["amounts"] = self._sparse(np.diff(counts.indptr), counts.indices, counts.data), _floats(sums.data)
        if self._saved:
            features |= self._counted(examples, self.tallies(examples))
        if horizon:
            held = events.label_counts(examples.latest + 1, examples.until, self._labels)
            targets = self._sparse(np.diff(held.indptr), held.indices, held.data)
        else:
            targets = self._label_sets(examples.latest + 1, examples.until)
        return Batch(targets, _floats(gaps), features, examples.size + int(self._opens_sequence[chosen].sum()))

    def tallies(self, examples: Examples) -> Tallies:
        return tallies_of(self.events, examples, self._labels, self._saved or NOTHING_SAVED)

    def in_order(self, as_mixtures: bool = False) -> Iterator[tuple[Examples, Batch]]:
        """All the examples, in large batches; or smaller ones, where each will have a row for every component."""
        most = min(MIXTURE_CELLS // self._labels + 1, self.most_rows) if as_mixtures else self.most_rows
        for chosen in np.split(np.arange(len(self.sizes)), cuts_of(self.sizes, most)[1:]):
            yield self.examples_in(chosen), self.of(chosen)

    def examples_in(self, chosen: Indices) -> Examples:
        return self.examples.take(ranges(self.windows.bounds[chosen], self._example_counts[chosen]))

    @cached_property
    def _trends(self) -> TrendTable:
        return TrendTable(self.events, self.schema, self._asked(self.examples), self._given_moments)

    def _asked(self, examples: Examples) -> Floats:
        """A next event is asked about on any day of the wait for it, so its shares are those of half-way through."""
        if self.schema.horizon:
            return examples.as_of
        return (np.maximum(examples.as_of, self._period[0]) + self.events.times[examples.until]) / 2

    def _counted(self, examples: Examples, tallies: Tallies) -> dict[str, Any]:
        events, schema, origins = self.events, self.schema, self.events.starts[examples.entities]
        counts = self._sparse(np.diff(tallies.offsets), tallies.rows["label"], tallies.rows["count"])
        horizons = _floats((examples.as_of - events.times[origins]) / schema.horizon) if schema.horizon else None
        features: dict[str, Any] = {"counts": Counts(_floats(examples.latest + 1 - origins), counts, horizons)}
        if self._scales:
            has_trends = schema.clock and "trends" in self._features
            scales = self._scales._replace(rates=self._trends.shares) if has_trends else self._scales
            moments = self._trends.places(self._asked(examples)) if has_trends else np.zeros(examples.size, np.int64)
            parts = [habits_of(events, examples, tallies, scales, moments)]
            parts += [spans_of(events, examples, tallies, scales.rates, moments, schema)] if schema.horizon else []
            parts += [self._amounts.of(examples, tallies)] if self._amounts else []
            joined = map(np.hstack, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
            features["habits"] = Habits(*map(torch.from_numpy, joined))
        return features

    def _outcomes(self, examples: Examples, tick: float) -> Outcomes:
        (first, last), happened = self._period, examples.until > examples.latest
        shortest, longest = (first - tick / 2 - examples.as_of).clip(0), last + tick / 2 - examples.as_of
        rows = torch.from_numpy(np.flatnonzero(happened))
        return Outcomes(torch.from_numpy(happened), rows, _floats(shortest), _floats(longest))

    def _sequences(self, chosen: Indices, examples: Examples) -> Sequences:
        starts, lengths, times = self.windows.starts[chosen], self.windows.lengths[chosen], self.events.times
        rows, offsets, latest = ranges(starts, lengths), offsets_of(lengths), None
        if len(rows) > examples.size:
            latest = torch.from_numpy(examples.latest + (offsets[:-1] - starts).repeat(self._example_counts[chosen]))
        elapsed = _floats(times[rows] - times[starts].repeat(lengths))
        return Sequences(elapsed, self._label_sets(rows, rows), offsets, latest)

    def _label_sets(self, firsts: Indices, lasts: Indices) -> Sparse:
        """A row for each run of events, with the labels that they hold."""
        sizes, labels = self.events.labels_in(firsts, lasts)
        return self._sparse(sizes, labels, np.ones(len(labels), np.float32))

    def _sparse(self, sizes: Indices, labels: np.ndarray, values: np.ndarray) -> Sparse:
        rows, columns = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)), torch.from_numpy(labels.astype(np.int64))
        return Sparse(rows, columns, _floats(values), (len(sizes), self._labels))


def cuts_of(sizes: Indices, most: int) -> Indices:
    """Where each run of about so many rows starts."""
    return np.unique(offsets_of(sizes)[:-1] // most, return_index=True)[1]


def _floats(numbers: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, np.float32))
