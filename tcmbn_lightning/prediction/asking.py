"""Asks a model about every entity, as of one moment."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.times import DAYS, SECONDS_A_DAY
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples, after
from tcmbn_lightning.data.histories import Histories
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.data.shares import speaks_for_all, with_counts_at
from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.features.columns import Reach
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.models.tcmbn_plus import TCMBNPlus

# The last second of the year 9999.
LATEST_SECOND = 253_402_300_799


@dataclass(frozen=True)
class Asking:
    model: EventModel
    schema: Schema
    """The model's, with the labels' shares of that moment."""
    events: Events
    window: int
    as_of: float | None
    reach: Reach = "all"

    @classmethod
    def of(cls, model: EventModel, histories: Histories, *more_features: str) -> Asking:
        if model.sees_next_time:
            raise UserError(
                f"{type(model).__name__} needs the true time of the next event, so it can be scored but cannot "
                "predict. Train with --config models/tcmbn_plus."
            )
        if isinstance(model, TCMBNPlus) and len(histories.schema.labels) > len(model.schema.labels):
            model = model.rebuilt_for(histories.schema)
        schema, as_of, clock = model.schema, histories.as_of, model.schema.clock
        asked = partial(_as_asked, schema, more_features, histories)
        is_its_own = (
            clock and as_of is not None and (not clock.counts or speaks_for_all(histories.events, clock, as_of))
        )
        schema = asked() if is_its_own else schema.derived(more_features, asked)
        events = histories.events.of_sequences(np.flatnonzero(~histories.ended))
        return cls(model, schema, events, histories.window, histories.as_of)

    @cached_property
    def batches(self) -> Batches:
        """A next event is described as of the last one, as in training. The silence since then only delays it."""
        examples, moments = after(self.events, self.events.starts[1:] - 1), np.array([self.as_of], float)
        examples = examples._replace(as_of=moments.repeat(examples.size)) if self.schema.horizon else examples
        if self.schema.inputs and self.schema.inputs.targets and (side := self.events.side) and not self.schema.horizon:
            before = np.nextafter(np.inf if self.as_of is None else self.as_of, -np.inf)
            last = side.of_events.first_after(np.full(examples.size, before), side.owners) - 1
            has_any = last >= side.of_events.starts[side.owners]
            examples.as_of[has_any] = np.maximum(examples.as_of[has_any], side.of_events.times[last[has_any]])
        return Batches(self.events, examples, self.schema, self.window, moments, reach=self.reach)

    def in_order(self, as_mixtures: bool = False, share: slice = slice(None)) -> Iterator[tuple[Examples, Batch]]:
        for examples, batch in self.batches.in_order(as_mixtures, share):
            yield examples, batch.to(self.model.device)

    def silences(self, examples: Examples) -> Tensor | None:
        """How long each gap is known to be. An event on the moment's own tick is still to come."""
        if self.as_of is None:
            return None
        start = self.as_of - (self.schema.clock.tick / 2 if self.schema.clock else 0)
        return torch.from_numpy((start - examples.as_of).clip(0)).to(self.model.device)

    @property
    def longest_gap(self) -> float:
        """With a tick's grace, since where all gaps are a month, half of any forecast lies just past the longest."""
        clock = self.schema.clock
        return clock.longest_gap + clock.tick if clock and "trends" in self.model.features else math.inf

    def not_before_now(self, times: Floats) -> Floats:
        if self.as_of is None:
            return times
        # Dates are shown to the second, which must not round them to before the moment.
        seconds = SECONDS_A_DAY * (self.schema.time_unit == DAYS)
        return np.maximum(times, math.ceil(round(self.as_of * seconds, 5)) / seconds if seconds else self.as_of)


def _as_asked(schema: Schema, more_features: tuple[str, ...], histories: Histories) -> Schema:
    schema = replace(schema, features=(*schema.features, *more_features))
    if histories.as_of is None or "trends" not in schema.features:
        return schema
    return with_counts_at(histories.as_of, histories.events, schema, for_good=True)


def to_the_second(times: Floats, unit: str) -> np.ndarray:
    """Days as dates in UTC, to the second."""
    return np.minimum(times * SECONDS_A_DAY, LATEST_SECOND).round().astype("datetime64[s]") if unit == DAYS else times
