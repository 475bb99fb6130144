"""Each entity's next event, a chunk of entities at a time."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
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


def next_batches(model: EventModel, histories: Events, window: int) -> Iterator[tuple[Examples, Batch]]:
    """What follows each entity's last event, in the entities' order."""
    if model.sees_next_time:
        raise UserError(
            f"{type(model).__name__} needs the true time of the next event, so it can be scored but cannot predict. "
            "Train with --config models/tcmbn_plus."
        )
    for examples, batch in Batches(
        histories, after(histories, histories.starts[1:] - 1), model.schema, window
    ).in_order():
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
            columns |= {
                name: pa.DictionaryArray.from_arrays(rows, own) for name, own in zip(TIME_COLUMNS, times, strict=True)
            }
        yield pa.record_batch(columns)


def to_the_second(times: Floats, unit: str) -> pa.Array:
    """Days as dates in UTC, to the second."""
    if unit != DAYS:
        return pa.array(times)
    return pa.array(np.minimum(times * SECONDS_A_DAY, LATEST_SECOND).round().astype("datetime64[s]"))
