"""Brings each label's expected amounts, summed over all entities, towards a forecast of that sum itself.

Small errors that all entities share add up, so the sum of their forecasts is worse than one from the label's own past.
"""

import numpy as np
import torch
from scipy.optimize import nnls

from streamkit.arrays import Floats
from streamkit.tables.moments import edge
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import snapshots
from tcmbn_lightning.data.schema import Clock, Schema
from tcmbn_lightning.data.shares import speaks_for_all
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.models.base import EventModel, expected_amounts

# The sum is forecast from its rates over so many horizons, weighted as was best at so many earlier moments.
REACHES, MOMENTS = (0.25, 1, 3, 12), 12
# That forecast has this part in the result, and half of it where it rests on so many amounts of like size.
PART, HALF_TRUSTED, FURTHEST = 0.8, 100, 3


@torch.no_grad()
def amount_scales(model: EventModel, events: Events, as_of: float) -> Floats:
    """What to multiply each label's by, within the horizon. A table of few entities gets those of the fit's end."""
    schema, labels = model.schema, len(model.schema.labels)
    if not ((clock := schema.clock) and schema.horizon and schema.inputs and schema.inputs.amounts):
        return np.ones(labels)
    events, moment = events.before(edge(as_of, clock.tick)), np.array([as_of])
    if not speaks_for_all(events, clock, as_of):
        return np.r_[model.amount_scales, np.ones(labels - len(model.amount_scales))]
    means, summed = np.nan_to_num(schema.inputs.amounts, nan=1), np.zeros(labels)
    forecast, evidence = _from_past_sums(events, schema, clock, as_of, means)
    examples = snapshots(events, moment, schema.horizon, clock.tick)
    for _, batch in Batches(events, examples, schema, 2, moment).in_order():
        expected = expected_amounts(model.validation_step(batch.to(model.device), 0))
        summed += np.nansum(expected.numpy(force=True), 0, float)  # type: ignore[union-attr]
    ratios = np.divide(forecast * means, summed, out=np.ones(labels), where=summed > 0).clip(1 / FURTHEST, FURTHEST)
    return 1 + PART * evidence * (ratios - 1)


def _from_past_sums(events: Events, schema: Schema, clock: Clock, as_of: float, means: Floats) -> tuple[Floats, Floats]:
    """In the labels' mean amounts, and how far to trust each, from 0 to 1."""
    assert events.amounts is not None
    horizon, sizes, start = schema.horizon, np.diff(events.label_starts), events.times.min()
    order = np.argsort(times := events.times.repeat(sizes), kind="stable")
    joined = events.times[events.starts[:-1]].repeat(events.lengths).repeat(sizes)[order]
    times, labels = times[order], events.label_ids[order]
    amounts = np.nan_to_num(events.amounts[order] / means[labels])

    def sums(moment: float, first: float, last: float, weights: Floats = amounts) -> Floats:
        """From so many horizons after the moment to so many, of the entities seen by the moment."""
        rows = slice(*times.searchsorted(edge(moment + horizon * np.array([first, last]), clock.tick)))
        return np.bincount(labels[rows], weights[rows] * (joined[rows] < edge(moment, clock.tick)), len(means))

    def rates(moment: float) -> Floats:
        return np.column_stack([sums(moment, -reach, 0) / min(reach, (moment - start) / horizon) for reach in REACHES])

    moments = [own for own in as_of - horizon * (1 + np.arange(MOMENTS) / 2) if own > start + 2 * horizon]
    if not moments:
        return np.zeros(len(means)), np.zeros(len(means))
    alike = sums(as_of, -3, 0) ** 2 / sums(as_of, -3, 0, amounts**2).clip(1e-12)
    evidence = alike / (alike + HALF_TRUSTED)
    earlier, came = (
        np.vstack([rates(own) * evidence[:, None] for own in moments]),
        [sums(own, 0, 1) * evidence for own in moments],
    )
    return rates(as_of) @ nnls(earlier, np.concatenate(came))[0], evidence
