"""Futures several events long: each drawn event joins the history from which the next is drawn."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from tcmbn_lightning.data.events import Events
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.prediction.forecasts import next_batches, to_the_second

# Label rows of history, over all the futures that are drawn together.
ROWS_AT_ONCE = 2**22


def sample_futures(model: EventModel, histories: Events, window: int, events: int, samples: int) -> pd.DataFrame:
    """A row for each label of each drawn event. One that holds no label has a row with an empty label."""
    sequences, numbers = np.divmod(np.arange(len(histories.entities) * samples), samples)
    sizes = (histories.lengths + np.diff(histories.label_starts[histories.starts]))[sequences]
    cuts = np.unique(np.cumsum(sizes) // ROWS_AT_ONCE, return_index=True)[1][1:]
    steps = [
        step.assign(sample=numbers[chosen][step.index], future=chosen[step.index])
        for chosen in np.split(np.arange(len(sequences)), cuts)
        for step in _steps(model, histories.of_sequences(sequences[chosen]), window, events)
    ]
    rows = pd.concat(steps).sort_values(["future", "step"], kind="stable", ignore_index=True)
    return rows[["entity", "sample", "step", "time", "label"]]


@torch.no_grad()
def _steps(model: EventModel, futures: Events, window: int, events: int) -> Iterator[pd.DataFrame]:
    """Each step's rows, indexed by their sequence."""
    names = np.array([*model.schema.labels, None], object)
    for step in range(1, events + 1):
        sizes, ids, gaps = [], [], []
        for _, batch in next_batches(model, futures, window):
            history = model.encode(batch)
            held, timing = model.head(history).sample().bool().numpy(force=True), model.gaps(history)
            sizes.append(held.sum(1))
            ids.append(np.nonzero(held)[1])
            gaps.append(timing.sample().numpy(force=True) if timing else np.full(len(held), model.schema.median_gap))
        counts, label_ids, last = np.concatenate(sizes), np.concatenate(ids), futures.times[futures.starts[1:] - 1]
        times = np.maximum(last + np.concatenate(gaps), np.nextafter(last, np.inf))
        futures = futures.extended(times, counts, label_ids)
        rows = np.arange(len(counts)).repeat(np.maximum(counts, 1))
        labels = np.full(len(rows), -1)
        labels[counts[rows] > 0] = label_ids
        when = to_the_second(times[rows], model.schema.time_unit).to_numpy()
        yield pd.DataFrame({"entity": futures.entities[rows], "step": step, "time": when, "label": names[labels]}, rows)
