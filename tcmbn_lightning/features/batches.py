"""Cuts examples into windows, the runs of events that a model reads at once, and makes the batch of any windows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from streamkit.arrays import Floats, Indices, offsets_of, ranges
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.data.schema import AMOUNT, Schema
from tcmbn_lightning.features.amounts import Amounts
from tcmbn_lightning.features.batch import Batch, Counts, Habits, Outcomes, Sequences, Sparse
from tcmbn_lightning.features.columns import Catalogue, Choice, Reach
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
        reach: which of a large catalogue's labels its columns are.
    """

    def __init__(
        self,
        events: Events,
        examples: Examples,
        schema: Schema,
        window: int,
        moments: Floats | None = None,
        period: tuple[float, float] = (-np.inf, np.inf),
        reach: Reach = "all",
    ) -> None:
        self.events, self.examples, self.schema, self._labels = events, examples, schema, len(schema.labels)
        self._features, self._given_moments, self._period = schema.features, moments, period
        self.windows = apart(examples) if schema.horizon else windows_of(events, examples, window)
        self._example_counts, self._ends = np.diff(self.windows.bounds), events.ends
        self._opens_sequence = (self.windows.starts == events.starts[examples.entities[self.windows.bounds[:-1]]]) & (
            not schema.horizon
        )
        self.sizes = self.windows.lengths if "sequences" in schema.features else self._example_counts
        """Each window's rows in a batch."""
        self._has_trends, self._reach = bool(schema.clock) and "trends" in schema.features, reach
        width = {"all": self._labels // 8, "ranked": schema.owned // 2, "sampled": 0}[reach] if schema.core else 0
        self.most_rows = min(EVALUATION_EVENTS, EVALUATION_CELLS // (schema.width + width) + 1)
        self._saved = saved_tallies(events, self._labels) if "counts" in schema.features else None
        self._scales = schema.derived(Scales, lambda: Scales.of(schema)) if "habits" in schema.features else None
        inputs = schema.inputs if "habits" in schema.features else None
        self._describer = (
            Describer(events, schema) if inputs and (set(inputs.named()) - {AMOUNT} or inputs.targets) else None
        )
        self._amounts = Amounts(events, inputs) if inputs and inputs.amounts else None

    def of(self, chosen: Indices, seed: int = 0) -> Batch:
        """The seed is for the draws from a large catalogue."""
        events, examples, features = self.events, self.examples_in(chosen), dict[str, Any]()
        gaps, clock = events.times[examples.until] - examples.as_of, self.schema.clock
        held, choice = events.label_counts(examples.latest + 1, examples.until, self._labels), None
        if "sequences" in self._features:
            features["sequences"] = self._sequences(chosen, examples)
        if self._saved:
            tallies = self.tallies(examples)
            choice = self._catalogue.choose(tallies, held, seed) if self._catalogue else None
            features |= self._counted(examples, tallies, choice)
        if clock and "trends" in self._features:
            features["outcomes"] = outcomes = self._outcomes(examples, clock.tick)
            silences = np.minimum(outcomes.longest.numpy(), self._ends[examples.entities] - examples.as_of)
            gaps = np.where(outcomes.happened, gaps, silences)
        if self._describer:
            features["described"] = self._describer.of(examples)
        if self._amounts:
            counts, sums = events.label_amounts(examples.latest + 1, examples.until, self._labels)
            features["amounts"] = in_columns(counts, choice), _floats(sums.data)
        features |= {"choice": choice} if choice else {}
        return Batch(in_columns(held, choice), _floats(gaps), features, self.sizes_of(chosen)[0])

    def sizes_of(self, chosen: Indices) -> tuple[int, int]:
        """Their batch's events and examples."""
        examples = int(self._example_counts[chosen].sum())
        return examples + int(self._opens_sequence[chosen].sum()), examples

    def prepare(self) -> None:
        """Make the tables that all batches share, before several threads each would."""
        self.of(np.empty(0, np.int64))

    def tallies(self, examples: Examples) -> Tallies:
        return tallies_of(self.events, examples, self._labels, self._saved or NOTHING_SAVED)

    def in_order(self, as_mixtures: bool = False, share: slice = slice(None)) -> Iterator[tuple[Examples, Batch]]:
        """All the examples, in large batches; or smaller ones, where each will have a row for every component."""
        most = (
            min(MIXTURE_CELLS // (self.schema.width if self._reach == "sampled" else self._labels) + 1, self.most_rows)
            if as_mixtures
            else self.most_rows
        )
        for chosen in np.split(np.arange(len(self.sizes)), cuts_of(self.sizes, most)[1:])[share]:
            yield self.examples_in(chosen), self.of(chosen)

    def examples_in(self, chosen: Indices) -> Examples:
        return self.examples.take(ranges(self.windows.bounds[chosen], self._example_counts[chosen]))

    @cached_property
    def _catalogue(self) -> Catalogue | None:
        def made() -> Catalogue:
            shares = self.trends.shares.max(0) if self._has_trends else np.array(self.schema.rates, np.float32)
            return Catalogue(self.schema, self._reach, shares)

        return self._shared(self._reach, made) if self.schema.core else None

    @cached_property
    def trends(self) -> TrendTable:
        return self._shared(
            "trends", lambda: TrendTable(self.events, self.schema, self._asked(self.examples), self._given_moments)
        )

    def _shared[Table](self, name: str, make: Callable[[], Table]) -> Table:
        """Where the labels' shares are fixed for good, a table of them serves any events at any moment."""
        clock = self.schema.clock
        return self.schema.derived(name, make) if not clock or clock.entities == np.inf else make()

    def _asked(self, examples: Examples) -> Floats:
        """A next event is asked about on any day of the wait for it, so its shares are those of half-way through."""
        if self.schema.horizon:
            return examples.as_of
        return (np.maximum(examples.as_of, self._period[0]) + self.events.times[examples.until]) / 2

    def _counted(self, examples: Examples, tallies: Tallies, choice: Choice | None) -> dict[str, Any]:
        events, schema, origins = self.events, self.schema, self.events.starts[examples.entities]
        kept = Tallies(tallies.events, choice.offsets, tallies.rows.take(choice.pairs)) if choice else tallies
        labels, width = (choice.pair_columns, choice.width) if choice else (kept.rows["label"], self._labels)
        counts = _sparse(np.diff(kept.offsets), labels, kept.rows["count"], width)
        horizons = _floats((examples.as_of - events.times[origins]) / schema.horizon) if schema.horizon else None
        so_far, moments = _floats(examples.latest + 1 - origins), np.zeros(examples.size, np.int64)
        features: dict[str, Any] = {"counts": Counts(so_far, counts, horizons, choice.columns if choice else None)}
        if self._has_trends:
            moments = self.trends.places(self._asked(examples))
            features["trends"] = self.trends.of(moments, counts.rows.numpy(), kept.rows["label"], choice)
        if self._scales:
            scales = self._scales._replace(rates=self.trends.shares) if self._has_trends else self._scales
            parts = [habits_of(events, examples, tallies, kept, scales, moments)]
            parts += [spans_of(events, examples, kept, scales.rates, moments, schema)] if schema.horizon else []
            parts += [self._amounts.of(examples, kept)] if self._amounts else []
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
        sizes, labels = self.events.labels_in(rows, rows)
        return Sequences(elapsed, _sparse(sizes, labels, np.ones(len(labels)), self._labels), offsets, latest)


def in_columns(matrix: csr_array, choice: Choice | None) -> Sparse:
    """[examples, labels] as a batch's columns have it. They must hold its cells."""
    sizes = np.diff(matrix.indptr)
    if not choice:
        return _sparse(sizes, matrix.indices, matrix.data, matrix.shape[1])
    return _sparse(
        sizes, choice.columns_of(np.arange(len(sizes)).repeat(sizes), matrix.indices), matrix.data, choice.width
    )


def _sparse(sizes: Indices, labels: np.ndarray, values: np.ndarray, width: int) -> Sparse:
    rows, columns = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)), torch.from_numpy(labels.astype(np.int64))
    return Sparse(rows, columns, _floats(values), (len(sizes), width))


def cuts_of(sizes: Indices, most: int) -> Indices:
    """Where each run of about so many rows starts."""
    return np.unique(offsets_of(sizes)[:-1] // most, return_index=True)[1]


def _floats(numbers: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, np.float32))
