"""The model beside counting, on a split or a sample of it: how far their AUCs' difference can be trusted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata

from streamkit.arrays import Flags, Floats, Floats32, Indices
from streamkit.report.resampling import FEWEST_UNITS, resampled_sums, units_of
from streamkit.tables.splits import Split
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.features.batches import Batches, windows_of
from tcmbn_lightning.models.base import EventModel

MOST_CELLS, FEWEST_EVENTS = 2**21, 1000


class Predictions(NamedTuple):
    """Each [events, labels], but for `entities`."""

    model: Floats32
    baseline: Floats32
    targets: Flags
    entities: Indices
    share: float
    """Of the split's events."""


@torch.no_grad()
def sample_predictions(model: EventModel, data: EventsData, split: Split) -> Predictions:
    """Of a large split, only some entities; or some windows, where the entities are few."""
    examples, schema = data.dataset.examples(split), replace(model.schema, features=(*model.features, "counts"))
    total, most = examples.size, max(MOST_CELLS // len(schema.labels), FEWEST_EVENTS)
    if total > most:
        owners = np.unique(examples.entities, return_inverse=True)[1]
        if owners.max() * most / total < FEWEST_UNITS:
            owners = windows_of(data.events, examples, data.window).bounds.searchsorted(np.arange(total), "right") - 1
        places = np.random.default_rng(0).permutation(owners.max() + 1)
        examples = examples.take(places[owners] <= len(places) * most / total)
    parts = []
    for own, batch in Batches(data.events, examples, schema, data.window).in_order():
        batch = batch.to(model.device)
        found = model.validation_step(batch, 0)["probabilities"], model.baseline(batch.counts), batch.targets > 0
        parts.append([*(part.numpy(force=True) for part in found), own.entities])
    ours, baseline, targets, entities = map(np.concatenate, zip(*parts, strict=True))
    return Predictions(ours, baseline, targets, entities, len(targets) / total)


def auc_influences(probabilities: Floats32, targets: Flags) -> Floats:
    """[events]: how the weighted AUC moves with each event's weight (DeLong's placements)."""
    influences, weighted_sum, holdings = np.zeros(len(targets)), 0.0, np.zeros(len(targets))
    for column, held in zip(probabilities.T, targets.T, strict=True):
        present, absent = held.sum(), (~held).sum()
        if present and absent:
            ranks = rankdata(column)
            outranked = (ranks[held] - rankdata(column[held])) / absent
            outranking = 1 - (ranks[~held] - rankdata(column[~held])) / present
            influences[held] += outranked
            influences[~held] += (outranking - outranked.mean()) * present / absent
            weighted_sum += outranked.sum()
            holdings += held
    support = max(holdings.sum(), 1)
    return (influences - holdings * weighted_sum / support) / support


def gain_interval(predictions: Predictions, gain: float) -> tuple[float, float, str]:
    """A 95% interval around the gain in AUC, from a bootstrap of its first-order change; and what was resampled."""
    influences = [auc_influences(own, predictions.targets) for own in (predictions.model, predictions.baseline)]
    units, words = units_of(predictions.entities, "entities")
    (changes,) = resampled_sums(units, influences[0] - influences[1]) * np.sqrt(predictions.share)
    low, high = gain + np.quantile(changes, [0.025, 0.975])
    return low, high, words + ", a sample scaled to the whole split" * (predictions.share < 1)
