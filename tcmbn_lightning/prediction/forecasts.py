"""Each entity's next event, a chunk of entities at a time."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from streamkit.tables.times import DAYS, SECONDS_A_DAY
from streamkit.tables.write import without_dictionaries, write_table
from tcmbn_lightning.data.batches import EVALUATION_CELLS, EVALUATION_EVENTS, Batch, make_batch
from tcmbn_lightning.data.events import Events, offsets_of
from tcmbn_lightning.data.module import EventsData
from tcmbn_lightning.data.windows import START, STOP, windows_of
from tcmbn_lightning.predicted_sets import predicted_sets

if TYPE_CHECKING:
    from tcmbn_lightning.models.base import EventModel

TIME_COLUMNS = "time_q10", "expected_time", "time_q90"
# The last second of the year 9999.
LATEST_SECOND = 253_402_300_799


def next_batches(model: "EventModel", histories: Events, window: int) -> Iterator[tuple[slice, Batch]]:
    """Entities in order, and a batch whose scored rows are their last events."""
    if model.sees_next_time:
        raise UserError(
            f"{type(model).__name__} needs the true time of the next event, so it can be scored but cannot predict. "
            "Train with --config models/tcmbn_plus."
        )
    labels, events = len(model.schema.labels), histories.with_open_ends()
    windows = windows_of(events, Split.TEST, window if model.reads_rows else 2)
    rows = offsets_of(windows[:, STOP] - windows[:, START] - 1)[:-1]
    cuts = np.unique(rows // min(EVALUATION_EVENTS, EVALUATION_CELLS // labels), return_index=True)[1]
    for start, stop in zip(cuts, [*cuts[1:], len(windows)], strict=True):
        yield slice(start, stop), make_batch(events, windows[start:stop], labels, Split.TEST).to(model.device)


def write_forecasts(model: "EventModel", data: EventsData, output: Path, top_k: int | None) -> list[str]:
    """Returns lines for the console."""
    chunks = forecasts(model, data.events, data.hparams["window"], top_k)
    first = next(chunks)
    write_table(output, without_dictionaries(first).schema, chain([first], chunks))
    return [
        f"Predicted the next event of {len(data.events.entities):,} entities in {data.edition}.",
        *(f"  left out: {count:,} {reason}" for reason, count in data.left_out.items()),
        f"Predictions: {output}",
    ]


@torch.no_grad()
def forecasts(model: "EventModel", histories: Events, window: int, top_k: int | None) -> Iterator[pa.RecordBatch]:
    """A row for each entity and label, the most probable first."""
    names, last_times = pa.array(model.schema.labels), histories.times[histories.starts[1:] - 1]
    for entities, batch in next_batches(model, histories, window):
        outputs = model.validation_step(batch, 0)
        probabilities = outputs["probabilities"].numpy(force=True)
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
        decided = predicted_sets(outputs["probabilities"], model.schema).numpy(force=True)
        rows = np.arange(len(ranked), dtype=np.int32).repeat(ranked.shape[1])
        columns = {
            "entity": pa.DictionaryArray.from_arrays(rows, pa.array(histories.entities[entities], pa.string())),
            "label": pa.DictionaryArray.from_arrays(ranked.ravel().astype(np.int32), names),
            "probability": np.take_along_axis(probabilities, ranked, 1).ravel(),
            "predicted": np.take_along_axis(decided, ranked, 1).ravel(),
        }
        if outputs["gaps"]:
            quantiles = outputs["gaps"].quantiles().numpy(force=True).T
            times = (shown(last_times[entities] + gaps, model.schema.time_unit) for gaps in quantiles)
            columns |= {
                name: pa.DictionaryArray.from_arrays(rows, own) for name, own in zip(TIME_COLUMNS, times, strict=True)
            }
        yield pa.record_batch(columns)


def shown(times: NDArray[np.float64], unit: str) -> pa.Array:
    """Days as dates in UTC, to the second."""
    if unit != DAYS:
        return pa.array(times)
    return pa.array(np.minimum(times * SECONDS_A_DAY, LATEST_SECOND).round().astype("datetime64[s]"))
