"""The model beside counting, on a split or a sample of it: how far their AUCs' difference can be trusted."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from streamkit.report.resampling import FEWEST_UNITS, resampled_sums, units_of
from streamkit.tables.splits import Split
from tcmbn_lightning.data.batches import Batches
from tcmbn_lightning.data.module import EventsData
from tcmbn_lightning.data.windows import ORIGIN, windows_of

if TYPE_CHECKING:
    from tcmbn_lightning.models.base import EventModel

MOST_CELLS, FEWEST_EVENTS = 2**21, 1000


class Predictions(NamedTuple):
    """Each [events, labels], but for `entities`."""

    model: NDArray[np.float32]
    baseline: NDArray[np.float32]
    targets: NDArray[np.bool_]
    entities: NDArray[np.int64]
    share: float
    """Of the split's events."""


@torch.no_grad()
def sample_predictions(model: "EventModel", data: EventsData, split: Split) -> Predictions:
    """Of a large split, only some entities; or some windows, where the entities are few."""
    windows, labels = windows_of(data.events, split, data.hparams["window"]), len(data.schema.labels)
    total, most = len(data.events.predicted(split)), max(MOST_CELLS // labels, FEWEST_EVENTS)
    if total > most:
        owners = np.unique(windows[:, ORIGIN], return_inverse=True)[1]
        owners = owners if owners.max() * most / total >= FEWEST_UNITS else np.arange(len(windows))
        lots = np.random.default_rng(0).permutation(owners.max() + 1)
        windows = windows[lots[owners] <= len(lots) * most / total]
    parts, batches = [], Batches(data.events, windows, labels, split, None, None)
    for batch in (batch.to(model.device) for batch in batches):
        origins = torch.from_numpy(batch.windows[:, ORIGIN].repeat(np.diff(batch.offsets))).to(model.device)
        own = model.validation_step(batch, 0)["probabilities"], batch.scored_rows(model.baseline(batch))
        parts.append([part.numpy(force=True) for part in (*own, batch.targets > 0, batch.scored_rows(origins))])
    ours, baseline, targets, entities = map(np.concatenate, zip(*parts, strict=True))
    return Predictions(ours, baseline, targets, entities, len(targets) / total)


def auc_influences(probabilities: NDArray[np.float32], targets: NDArray[np.bool_]) -> NDArray[np.float64]:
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
