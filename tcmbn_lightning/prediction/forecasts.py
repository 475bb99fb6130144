"""Each entity's next event or horizon as rows of a table, a chunk of entities at a time."""

from collections.abc import Iterator
from dataclasses import InitVar, dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from streamkit.arrays import Flags, Floats32, Indices
from streamkit.console import with_details
from streamkit.errors import require
from streamkit.tables.moments import shown_moment, shown_span
from streamkit.tables.write import without_dictionaries, write_table
from tcmbn_lightning.data.histories import Histories
from tcmbn_lightning.evaluation.predicted_sets import predicted_sets
from tcmbn_lightning.evaluation.totals import amount_scales
from tcmbn_lightning.models.base import EventModel, expected_amounts
from tcmbn_lightning.nn.gaps import QUANTILES
from tcmbn_lightning.prediction.asking import Asking, to_the_second
from tcmbn_lightning.prediction.reasons import reasons

TIME_COLUMNS = "time_q10", "expected_time", "time_q90"


@dataclass(frozen=True)
class Rows:
    """Which rows are wanted, and whether with reasons."""

    top_k: int | None = None
    only: str | None = None
    explain: bool = False
    flag: InitVar[str] = ""

    def __post_init__(self, flag: str) -> None:
        require(self.top_k is None or self.top_k >= 1, f"{flag}top_k", self.top_k, "at least 1")
        require(self.only in (None, "new", "repeat"), f"{flag}only", self.only, "new or repeat")

    def cells(self, probabilities: Floats32, new: Flags) -> tuple[Indices, Indices]:
        """Each row's example and label, an example's most probable first."""
        wanted = np.ones_like(new) if self.only is None else new == (self.only == "new")
        ranked = np.argsort(np.where(wanted, -probabilities, 1), axis=1, kind="stable")[:, : self.top_k]
        rows, ranks = np.nonzero(np.take_along_axis(wanted, ranked, 1))
        return rows, ranked[rows, ranks]


def write_forecasts(model: EventModel, histories: Histories, output: Path, wanted: Rows) -> list[str]:
    """Returns lines for the console."""
    chunks, schema = forecasts(model, histories, wanted), model.schema
    first = next(chunks)
    write_table(output, without_dictionaries(first).schema, chain([first], chunks))
    what = shown_span(schema.horizon, schema.time_unit) if schema.horizon else "event"
    when = "" if histories.as_of is None else f", as of {shown_moment(histories.as_of, schema.time_unit)}"
    done = f"Predicted the next {what} of {(~histories.ended).sum():,} entities in {histories.edition}{when}."
    return [*with_details(done, *histories.lines()), f"Predictions: {output}"]


@torch.no_grad()
def forecasts(model: EventModel, histories: Histories, wanted: Rows) -> Iterator[pa.RecordBatch]:
    asking = Asking.of(model, histories, "counts")
    model, names, shown = asking.model, pa.array(asking.schema.labels), pa.array(asking.schema.names, pa.string())
    scales = amount_scales(model, histories.events, histories.as_of or 0)
    for examples, batch in asking.in_order():
        outputs = model.validation_step(batch, 0)
        probabilities = outputs["probabilities"].numpy(force=True)
        new = (batch.counts.labels.dense() == 0).numpy(force=True)
        cells = rows, labels = wanted.cells(probabilities, new)
        owners, ids = pa.array(rows.astype(np.int32)), pa.array(asking.events.entities[examples.entities], pa.string())
        columns = {
            "entity": pa.DictionaryArray.from_arrays(owners, ids),
            "label": pa.DictionaryArray.from_arrays(labels.astype(np.int32), names),
            **({"name": shown.take(labels)} if len(shown) else {}),
            "probability": probabilities[cells],
            "predicted": predicted_sets(outputs["probabilities"], model.schema).numpy(force=True)[cells],
        }
        if outputs["gaps"]:
            quantiles = outputs["gaps"].quantiles(QUANTILES, asking.silences(examples)).numpy(force=True)
            quantiles[quantiles > asking.longest_gap] = np.nan
            times = asking.not_before_now(examples.as_of[:, None] + quantiles)
            for name, own in zip(TIME_COLUMNS, times.T, strict=True):
                columns[name] = pa.DictionaryArray.from_arrays(owners, to_the_second(own, model.schema.time_unit))
        if outputs["activity"]:
            active, repeats = (part.numpy(force=True) for part in outputs["activity"])
            columns |= {"active_probability": active[rows], "expected_count": probabilities[cells] * repeats[cells]}
        if (amounts := expected_amounts(outputs)) is not None:
            expected = scales.applied(amounts.numpy(force=True), asking.events.entities[examples.entities])
            columns["expected_amount"] = pa.array(expected[cells], from_pandas=True)
        columns["new"] = new[cells]
        if wanted.explain:
            columns["reason"] = pa.array(reasons(asking, examples, batch, rows, labels), pa.string())
        yield pa.record_batch(columns)
