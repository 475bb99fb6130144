"""Futures that are several events long: each drawn event joins the history for the next."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from streamkit.errors import UserError
from tcmbn_lightning.data.histories import Histories
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.prediction.asking import Asking, to_the_second

# Label rows of history, over all the futures that are drawn together.
ROWS_AT_ONCE = 2**22
COLUMNS = ["entity", "sample", "step", "time", "label"]


def sample_futures(model: EventModel, histories: Histories, steps: int, samples: int) -> pd.DataFrame:
    """A row for each label of each drawn event. One that holds no label has a row with an empty label."""
    if model.schema.horizon:
        raise UserError("A model with a horizon has no order of events. For futures, fit one without a horizon.")
    events = (asking := Asking.of(model, histories)).events
    if not len(events.entities):
        return pd.DataFrame(columns=COLUMNS)
    sequences, numbers = np.divmod(np.arange(len(events.entities) * samples), samples)
    sizes = (events.lengths + np.diff(events.label_starts[events.starts]))[sequences]
    cuts = np.unique(np.cumsum(sizes) // ROWS_AT_ONCE, return_index=True)[1][1:]
    drawn = [
        step.assign(sample=numbers[chosen][step.index], future=chosen[step.index])
        for chosen in np.split(np.arange(len(sequences)), cuts)
        for step in _steps(replace(asking, events=events.of_sequences(sequences[chosen])), steps)
    ]
    rows = pd.concat(drawn).sort_values(["future", "step"], kind="stable", ignore_index=True)
    return rows[COLUMNS]


@torch.no_grad()
def _steps(asking: Asking, steps: int) -> Iterator[pd.DataFrame]:
    """Each step's rows, indexed by their sequence. A future ends at a gap that the data cannot speak for."""
    model, schema = asking.model, asking.schema
    names, goes_on = np.array([*schema.labels, None], object), np.ones(len(asking.events.entities), bool)
    for step in range(1, steps + 1):
        sizes, ids, gaps = [], [], []
        for examples, batch in asking.in_order(as_mixtures=True):
            history = model.encode(batch)
            held, timing = model.head(history).sample().bool().numpy(force=True), model.gaps(history)
            sizes.append(held.sum(1))
            ids.append(np.nonzero(held)[1])
            silences = asking.silences(examples) if step == 1 else None
            gaps.append(timing.sample(silences).numpy(force=True) if timing else np.full(len(held), schema.median_gap))
        futures, counts, label_ids, gap = asking.events, *map(np.concatenate, (sizes, ids, gaps))
        last, goes_on = asking.batches.examples.as_of, goes_on & (gap <= asking.longest_gap)
        times = asking.not_before_now(
            np.maximum(last + np.minimum(gap, asking.longest_gap), np.nextafter(last, np.inf))
        )
        asking = replace(asking, events=futures.extended(times, counts, label_ids))
        rows = np.arange(len(counts)).repeat(np.maximum(counts, 1))
        labels = np.full(len(rows), -1)
        labels[counts[rows] > 0] = label_ids
        when = to_the_second(times[rows], schema.time_unit)
        columns = {"entity": futures.entities[rows], "step": step, "time": when, "label": names[labels]}
        yield pd.DataFrame(columns, rows)[goes_on[rows]]
