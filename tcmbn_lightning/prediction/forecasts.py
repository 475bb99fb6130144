"""Each entity's next event or horizon as rows of a table, a chunk of entities at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from streamkit.arrays import Indices
from streamkit.console import with_details
from streamkit.errors import UserError, require
from streamkit.runs.sharing import in_turns
from streamkit.tables.moments import shown_moment, shown_span
from streamkit.tables.write import without_dictionaries, write_table
from tcmbn_lightning.data.histories import Histories
from tcmbn_lightning.data.schema import MAX_EXACT_LABELS, Schema
from tcmbn_lightning.evaluation.predicted_sets import predicted_sets
from tcmbn_lightning.evaluation.totals import amount_scales
from tcmbn_lightning.features.batch import Columns
from tcmbn_lightning.features.columns import RANKED, Reach
from tcmbn_lightning.models.base import EventModel, expected_amounts
from tcmbn_lightning.nn.gaps import QUANTILES
from tcmbn_lightning.prediction.asking import Asking, to_the_second
from tcmbn_lightning.prediction.reasons import reasons

TIME_COLUMNS = "time_q10", "expected_time", "time_q90"
OF_ENTITIES = *TIME_COLUMNS, "active_probability"
MOST_PAIRS = 10_000_000


@dataclass(frozen=True)
class Rows:
    """Which rows are wanted, and whether with reasons."""

    top_k: int | None = None
    only: str | None = None
    explain: bool = False
    flag: str = ""

    def __post_init__(self) -> None:
        require(self.top_k is None or self.top_k >= 1, f"{self.flag}top_k", self.top_k, "at least 1")
        require(self.only in (None, "new", "repeat"), f"{self.flag}only", self.only, "new or repeat")

    def cells(self, probabilities: Tensor, new: Tensor, columns: Columns | None) -> tuple[Tensor, Tensor]:
        """Each row's example and column, an example's most probable first."""
        wanted = torch.ones_like(new) if self.only is None else new == (self.only == "new")
        wanted = wanted & (columns.weights > 0) if columns else wanted
        # Of equal probabilities the earlier column comes first. Their bits are in their own order.
        keys = probabilities.float().where(wanted, -1).view(torch.int32).long() << 32
        keys -= torch.arange(new.shape[1], device=new.device)
        ranked = keys.topk(min(self.top_k or new.shape[1], new.shape[1])).indices
        rows, ranks = wanted.gather(1, ranked).nonzero(as_tuple=True)
        return rows, ranked[rows, ranks]

    def reach(self, schema: Schema, entities: int) -> Reach:
        """A label's kind can lift any label of a large catalogue, where otherwise only the popular ones can rank."""
        if self.top_k is None and self.only != "repeat":
            require_few_pairs(schema, entities, f"Give {self.flag}top_k, such as 10.")
        has_kinds = schema.inputs and schema.inputs.of_labels.terms
        return "all" if self.only != "repeat" and (has_kinds or (self.top_k or math.inf) > RANKED // 4) else "ranked"


def require_few_pairs(schema: Schema, entities: int, fix: str) -> None:
    if (labels := len(schema.labels)) > MAX_EXACT_LABELS and entities * labels > MOST_PAIRS:
        raise UserError(f"{entities:,} entities × {labels:,} labels are more than {MOST_PAIRS:,} rows. {fix}")


def write_forecasts(model: EventModel, histories: Histories, output: Path, wanted: Rows) -> list[str]:
    """With the model's trainer's device and processes. Returns lines for the console."""
    trainer, schema = model.trainer, model.schema
    model.to(trainer.strategy.root_device)
    chunks = in_turns(trainer, lambda share: map(Chunk.to_arrow, forecasts(model, histories, wanted, share)))
    if (first := next(chunks, None)) is None:
        return []
    write_table(output, without_dictionaries(first).schema, chain([first], chunks))
    what = shown_span(schema.horizon, schema.time_unit) if schema.horizon else "event"
    when = "" if histories.as_of is None else f", as of {shown_moment(histories.as_of, schema.time_unit)}"
    done = f"Predicted the next {what} of {(~histories.ended).sum():,} entities in {histories.edition}{when}."
    return [*with_details(done, *histories.lines()), f"Predictions: {output}"]


class Chunk(NamedTuple):
    """Some entities' rows."""

    schema: Schema
    entities: np.ndarray
    owners: Indices
    labels: Indices
    """Each row's entity and label, as numbers."""
    figures: dict[str, Any]
    """The other columns. Those in `OF_ENTITIES` have a cell for each entity."""

    def to_arrow(self) -> pa.RecordBatch:
        schema, owners = self.schema, pa.array(self.owners.astype(np.int32))
        names, shown = schema.derived(
            "names", lambda: [pa.array(own, pa.string()) for own in (schema.labels, schema.names)]
        )
        columns = {"entity": pa.DictionaryArray.from_arrays(owners, pa.array(self.entities, pa.string()))}
        columns |= {
            "label": names.take(self.labels).dictionary_encode(),
            **({"name": shown.take(self.labels)} if len(shown) else {}),
        }
        for name, own in self.figures.items():
            cells = pa.array(own, pa.string() if name == "reason" else None, from_pandas=True)
            columns[name] = pa.DictionaryArray.from_arrays(owners, cells) if name in OF_ENTITIES else cells
        return pa.record_batch(columns)

    def to_pandas(self, entities: Any, labels: Any) -> pd.DataFrame:
        """With these arrays for its entities and all the labels."""
        figures = {name: own[self.owners] if name in OF_ENTITIES else own for name, own in self.figures.items()}
        return pd.DataFrame({"entity": entities[self.owners], "label": labels[self.labels], **figures}, copy=False)


@torch.inference_mode()
def forecasts(model: EventModel, histories: Histories, wanted: Rows, share: slice = slice(None)) -> Iterator[Chunk]:
    asking = Asking.of(model, histories, "counts")
    model, schema = asking.model, asking.schema
    asking = replace(asking, reach=wanted.reach(schema, len(asking.events.entities)))
    scales = amount_scales(model, histories.events, histories.as_of or 0) if schema.inputs else None
    for examples, batch in asking.in_order(share=share):
        outputs, entities = model.validation_step(batch, 0), asking.events.entities[examples.entities]
        probabilities, new, columns = outputs["probabilities"], batch.counts.labels.dense() == 0, batch.columns
        cells = wanted.cells(probabilities, new, columns)
        rows = cells[0].numpy(force=True)
        labels = (columns.joined(columns.shared, columns.labels)[cells] if columns else cells[1]).numpy(force=True)
        figures = {
            "probability": probabilities[cells],
            "predicted": predicted_sets(probabilities, schema, columns)[cells],
        }
        if outputs["gaps"]:
            quantiles = outputs["gaps"].quantiles(QUANTILES, asking.silences(examples)).numpy(force=True)
            times = asking.not_before_now(
                examples.as_of[:, None] + np.where(quantiles > asking.longest_gap, np.nan, quantiles)
            )
            figures |= dict(zip(TIME_COLUMNS, to_the_second(times.T, schema.time_unit), strict=True))
        if outputs["activity"]:
            active, repeats = outputs["activity"]
            figures |= {"active_probability": active, "expected_count": figures["probability"] * repeats[cells]}
        if scales and (amounts := expected_amounts(outputs)) is not None:
            figures["expected_amount"] = scales.applied(amounts, entities, columns)[cells]
        figures["new"] = new[cells]
        if wanted.explain:
            figures["reason"] = reasons(asking, examples, batch, rows, labels)
        arrays = {name: own.numpy(force=True) if isinstance(own, Tensor) else own for name, own in figures.items()}
        yield Chunk(schema, entities, rows, labels, arrays)
