"""What a person could work out without a model: the entity's own rate, the same by recency, and the bestsellers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamkit.tables.moments import edge
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.features.batch import Batch, Counts, spread
from tcmbn_lightning.features.batches import Batches, in_columns
from tcmbn_lightning.features.spans import weighted_count
from tcmbn_lightning.features.tally import MEMORY, SLOW_DECAY, SLOW_FADED
from tcmbn_lightning.nn.frequency import PRIOR_EVENTS

RIVALS = {"own_rate": "Own rate", "recent": "Recency-weighted counting", "bestsellers": "Recent bestsellers"}


class Forecast(NamedTuple):
    labels: Tensor
    """[examples, labels]"""
    active: Tensor | None = None
    """[examples], with a horizon."""


def own_rate(batch: Batch) -> Forecast:
    """Within a horizon."""
    counts = batch.counts
    assert counts.horizons is not None
    return _poisson(batch, _with_events(counts), counts.horizons)


def rival_forecasts(batches: Batches, examples: Examples, batch: Batch) -> dict[str, Forecast]:
    """The batch has the counts, and on a shared clock the trends."""
    counts, schema, trends, events = batch.counts, batches.schema, batch.trends, batches.events
    rates = spread(torch.tensor(schema.rates), batch.columns).expand(examples.size, -1)
    if not (schema.horizon and schema.clock and trends and counts.horizons is not None):
        common, tallies = trends.common(batch.columns)[:, :-1] if trends else rates, batches.tallies(examples)
        ages = np.minimum(examples.latest.repeat(np.diff(tallies.offsets)) - tallies.rows["last"], MEMORY)
        faded = counts.labels._replace(values=torch.from_numpy(tallies.rows["slow_count"] * SLOW_FADED[ages]).float())
        total = (1 - SLOW_DECAY**counts.events) / (1 - SLOW_DECAY)
        shares = [
            (held.dense() + PRIOR_EVENTS * prior) / (among[:, None] + PRIOR_EVENTS)
            for held, among, prior in ((counts.labels, counts.events, rates), (faded, total, common))
        ]
        return dict(zip(RIVALS, map(Forecast, [*shares, common]), strict=True))
    lately = []
    for horizons in (1, 3):
        since = edge(examples.as_of - horizons * schema.horizon, schema.clock.tick)
        firsts = events.first_since(since, examples.entities)
        held = in_columns(events.label_counts(firsts, examples.latest, len(schema.labels)), batch.choice).dense()
        lately.append(torch.column_stack([held, torch.from_numpy(examples.latest + 1 - firsts)]))
    exposure = weighted_count(counts.horizons.clamp(max=1), counts.horizons.clamp(max=3), counts.horizons)
    recent = _poisson(batch, weighted_count(lately[0], lately[1], _with_events(counts)), exposure)
    common = trends.common(batch.columns)
    return dict(zip(RIVALS, (own_rate(batch), recent, Forecast(common[:, :-1], common[:, -1])), strict=True))


def came_and_before(batches: Batches, examples: Examples, batch: Batch) -> list[Tensor]:
    """[examples, labels]: the amounts that came, and those of the horizon before or of the latest event."""
    events, schema, firsts = batches.events, batches.schema, examples.latest
    if schema.horizon and schema.clock:
        firsts = events.first_since(edge(examples.as_of - schema.horizon, schema.clock.tick), examples.entities)
    runs = (examples.latest + 1, examples.until), (firsts, examples.latest)
    return [in_columns(events.label_amounts(*run, len(schema.labels))[1], batch.choice).dense() for run in runs]


def _with_events(counts: Counts) -> Tensor:
    return torch.cat([counts.labels.dense(), counts.events[:, None]], 1)


def _poisson(batch: Batch, counts: Tensor, horizons: Tensor) -> Forecast:
    """A steady rate, smoothed by one horizon at everyone's latest."""
    assert batch.trends
    prior = -(-batch.trends.common(batch.columns)).log1p()
    chances = -(-(counts + prior) / (horizons[:, None] + 1)).expm1()
    return Forecast(chances[:, :-1], chances[:, -1])
