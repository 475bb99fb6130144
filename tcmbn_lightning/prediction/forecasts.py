"""Each entity's next event, a chunk of entities at a time, and futures that are several events long."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from streamkit.arrays import Floats
from streamkit.console import left_out_lines, with_details
from streamkit.errors import UserError
from streamkit.tables.times import DAYS, SECONDS_A_DAY
from streamkit.tables.write import without_dictionaries, write_table
from tcmbn_lightning.data.dataset import Dataset
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples, after
from tcmbn_lightning.evaluation.predicted_sets import predicted_sets
from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.models.base import EventModel

TIME_COLUMNS = "time_q10", "expected_time", "time_q90"
# The last second of the year 9999.
LATEST_SECOND = 253_402_300_799
# Label rows of history, over all the futures that are drawn together.
ROWS_AT_ONCE = 2**22


def next_batches(model: EventModel, histories: Events, window: int) -> Iterator[tuple[Examples, Batch]]:
    """What follows each entity's last event, in the entities' order."""
    if model.sees_next_time:
        raise UserError(
            f"{type(model).__name__} needs the true time of the next event, so it can be scored but cannot predict. "
            "Train with --config models/tcmbn_plus."
        )
    batches = Batches(histories, after(histories, histories.starts[1:] - 1), model.schema, window)
    for examples, batch in batches.in_order():
        yield examples, batch.to(model.device)


def write_forecasts(model: EventModel, histories: Dataset, window: int, output: Path, top_k: int | None) -> list[str]:
    """Returns lines for the console."""
    chunks = forecasts(model, histories.events, window, top_k)
    first = next(chunks)
    write_table(output, without_dictionaries(first).schema, chain([first], chunks))
    done = f"Predicted the next event of {len(histories.events.entities):,} entities in {histories.provenance.edition}."
    return [*with_details(done, *left_out_lines(histories.left_out)), f"Predictions: {output}"]


@torch.no_grad()
def forecasts(model: EventModel, histories: Events, window: int, top_k: int | None) -> Iterator[pa.RecordBatch]:
    """A row for each entity and label, the most probable first."""
    names = pa.array(model.schema.labels)
    for examples, batch in next_batches(model, histories, window):
        outputs = model.validation_step(batch, 0)
        probabilities = outputs["probabilities"].numpy(force=True)
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
        decided = predicted_sets(outputs["probabilities"], model.schema).numpy(force=True)
        rows = np.arange(len(ranked), dtype=np.int32).repeat(ranked.shape[1])
        columns = {
            "entity": pa.DictionaryArray.from_arrays(
                rows, pa.array(histories.entities[examples.entities], pa.string())
            ),
            "label": pa.DictionaryArray.from_arrays(ranked.ravel().astype(np.int32), names),
            "probability": np.take_along_axis(probabilities, ranked, 1).ravel(),
            "predicted": np.take_along_axis(decided, ranked, 1).ravel(),
        }
        if outputs["gaps"]:
            quantiles = outputs["gaps"].quantiles().numpy(force=True).T
            times = (to_the_second(examples.as_of + gaps, model.schema.time_unit) for gaps in quantiles)
            for name, own in zip(TIME_COLUMNS, times, strict=True):
                columns[name] = pa.DictionaryArray.from_arrays(rows, own)
        yield pa.record_batch(columns)


def to_the_second(times: Floats, unit: str) -> pa.Array:
    """Days as dates in UTC, to the second."""
    if unit != DAYS:
        return pa.array(times)
    return pa.array(np.minimum(times * SECONDS_A_DAY, LATEST_SECOND).round().astype("datetime64[s]"))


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
