"""A trained model that takes tables of events and gives data frames."""

import difflib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from streamkit.console import counted
from streamkit.errors import UserError, require
from streamkit.storage.archives import write_archive
from streamkit.storage.checkpoints import defined_class
from streamkit.tables.frames import Frame
from streamkit.tables.layout import with_remembered
from streamkit.tables.write import without_dictionaries
from streamkit.threads import one_thread
from tcmbn_lightning.data.histories import Histories, to_predict_from
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.small_frames import small_log
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.graphs.label_graph import LabelGraph, Sparsity
from tcmbn_lightning.graphs.pooling import Selection, model_graphs
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn.mixture import BernoulliMixture
from tcmbn_lightning.prediction.asking import Asking
from tcmbn_lightning.prediction.forecasts import Rows, forecasts, require_few_pairs
from tcmbn_lightning.prediction.futures import sample_futures
from tcmbn_lightning.prediction.own_types import as_type, in_own_type
from tcmbn_lightning.sources.source import Reading, named_columns

Table = str | os.PathLike | Frame
FEWEST_ON_GPU = 1000


class Predictor:
    """Made by `fit` or `load`. Each method takes entities' events so far, laid out as the training table was.

    Further keywords, such as `time="bought"`, replace the settings that the training table was read with. Each
    also takes `as_of`, as `predict` does. With a horizon, what is said of the next event holds for the horizon.
    """

    def __init__(self, model: EventModel, checkpoint: dict[str, Any], updater: Callable[..., Predictor]) -> None:
        self.model, self._checkpoint, self._updater = model, checkpoint, updater
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        """Where `predict` works on a table of many entities."""
        self.scores: dict[str, float] = dict(checkpoint.get("scores", {}))
        """The validation and test figures of its fit, named as in `metrics.json`."""

    @property
    def labels(self) -> list[str]:
        return self.model.schema.labels

    def save(self, path: str | os.PathLike) -> None:
        write_archive(Path(path), self._checkpoint)

    def update(self, events: Table, verbose: bool = True, **settings: Any) -> Predictor:
        """Learn from the whole table's later rows and new labels. `scores` then say how it did on them before.

        It changes this predictor, and returns it.
        """
        vars(self).pop("_reading", None)
        vars(self).update(
            vars(self._updater(self._checkpoint, self._data(events, {"as_of": None} | settings), verbose))
        )
        return self

    def predict(
        self,
        events: Table,
        top_k: int | None = None,
        as_of: Any = None,
        only: str | None = None,
        explain: bool = False,
        entity_table: Table | None = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """The table that `lightning predict` writes.

        Args:
            top_k: only so many labels of each entity.
            as_of: today's date. Rows from then on are ignored. By default, just after the table's last row.
            only: "new", for labels that the entity has never had, or "repeat".
            explain: add a `reason` to each row.
            entity_table: the entities' features and ends. By default the fit's, if that was a file.
        """
        wanted = Rows(top_k, only, explain)
        given = {"as_of": as_of} | ({} if entity_table is None else {"entity_table": entity_table})
        if not (settings or entity_table is not None or self.model.schema.names) and (
            log := small_log(events, self._reading, self.model.schema)
        ):
            return self._predict_small(events, log, as_of, wanted)
        histories = self._histories(events, settings | given, with_new=True)
        with self._on_device(len(histories.events.entities)):
            chunks = [without_dictionaries(own.to_arrow()) for own in forecasts(self.model, histories, wanted)]
        return self._typed(pa.Table.from_batches(chunks).to_pandas(), events, settings)

    def given(
        self, events: Table, present: str | Sequence[str] = (), absent: str | Sequence[str] = (), **settings: Any
    ) -> pd.DataFrame:
        """Each other label's `probability` in a next event that holds some labels and lacks others.

        `lift` is that probability over the label's own without the condition.
        """
        held, lacked = self._numbers(present), self._numbers(absent)
        require(not set(held) & set(lacked), "absent", absent, "other labels than those that are present")
        others, chunks = np.setdiff1d(np.arange(len(self.labels)), held + lacked), []
        for entities, mixture in self._mixtures(events, settings):
            after, before = (part.mean[:, others].numpy() for part in (mixture.given(held, lacked), mixture))
            ranked = np.argsort(-after, axis=1, kind="stable")
            names = np.array(self.labels, object)[others][ranked].ravel()
            figures = {"probability": after, "lift": after / before}
            figures = {name: np.take_along_axis(own, ranked, 1).ravel() for name, own in figures.items()}
            chunks.append(pd.DataFrame({"entity": entities.repeat(len(others)), "label": names, **figures}))
        return self._typed(pd.concat(chunks, ignore_index=True), events, settings)

    def most_likely_sets(self, events: Table, **settings: Any) -> pd.DataFrame:
        """For each entity, the `labels` that its next event is most likely to hold exactly, and that `probability`."""
        chunks, names = [], self._typed(pd.DataFrame({"label": self.labels}), events, settings)["label"].tolist()
        for entities, mixture in self._mixtures(events, settings):
            sets = mixture.most_likely_set()
            labels = [[names[label] for label in np.flatnonzero(held)] for held in sets.numpy()]
            chances = mixture.log_prob(sets).exp().numpy()
            chunks.append(pd.DataFrame({"entity": entities, "labels": labels, "probability": chances}))
        return self._typed(pd.concat(chunks, ignore_index=True), events, settings)

    def sample_futures(
        self, events: Table, steps: int = 5, samples: int = 100, seed: int = 0, **settings: Any
    ) -> pd.DataFrame:
        """For each entity, so many futures of so many events: `entity`, `sample`, `step`, `time` and `label`."""
        require(min(steps, samples) >= 1, "steps and samples", (steps, samples), "at least 1")
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            futures = sample_futures(self.model, self._histories(events, settings), steps, samples)
        return self._typed(futures, events, settings)

    def graphs(self, events: Table, **settings: Any) -> list[LabelGraph]:
        """What `lightning graph` draws. It takes that command's options, such as `positions`, `entity` and `edges`.

        Here `entity` and `max_labels` are the graph's, and not settings of the table.
        """
        selection, sparsity = (
            kind(**{field.name: settings.pop(field.name) for field in fields(kind) if field.name in settings})
            for kind in (Selection, Sparsity)
        )
        histories = self._histories(events, settings)
        return model_graphs(self.model, histories.events, histories.window, selection, sparsity)  # type: ignore[arg-type]

    def _data(self, events: Table, settings: dict[str, Any]) -> EventsData:
        stored = self._checkpoint["settings"]["data"]
        known = [*stored["init_args"], *signature(EventsData).parameters]
        if unknown := [name for name in settings if name not in known]:
            raise UserError(f"There is no setting {unknown[0]!r}. The table's are: {', '.join(stored['init_args'])}.")
        settings = settings | with_remembered(settings, stored["init_args"])
        return defined_class(EventsData, stored["class_path"])(**stored["init_args"] | {"path": events} | settings)

    def _histories(self, events: Table, settings: dict[str, Any], with_new: bool = False) -> Histories:
        data = self._data(events, settings | {"as_of": None})
        histories = data.histories(self.model.schema, settings.get("as_of"), with_new)
        return _warned(histories)

    @cached_property
    def _reading(self) -> Reading:
        return self._data(pd.DataFrame(), {"as_of": None}).reading

    def _predict_small(self, events: Any, log: EventLog, as_of: Any, wanted: Rows) -> pd.DataFrame:
        reading, schema = self._reading, self.model.schema
        histories = _warned(
            to_predict_from(log, schema, self._checkpoint["settings"]["data"]["init_args"]["window"], as_of, reading)
        )
        entities, labels = (events[name].dtype for name in named_columns(vars(reading))[::2])
        typed = schema.derived(("typed", labels), lambda: as_type(schema.labels, labels))
        with one_thread():
            parts = [
                own.to_pandas(as_type(own.entities, entities), typed)
                for own in forecasts(self.model, histories, wanted)
            ]
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)

    @contextmanager
    def _on_device(self, entities: int) -> Iterator[None]:
        try:
            self.model.to(self.device if entities >= FEWEST_ON_GPU else "cpu")
            yield
        finally:
            self.model.cpu()

    def _typed(self, rows: pd.DataFrame, events: Table, settings: dict[str, Any]) -> pd.DataFrame:
        if isinstance(events, str | os.PathLike):
            return rows
        entity, _, *labels = named_columns(self._checkpoint["settings"]["data"]["init_args"] | settings)
        columns = {"entity": entity} | ({"label": labels[0]} if len(labels) == 1 else {})
        typed = {role: in_own_type(rows[role], events, columns[role], role == "label") for role in {*columns} & {*rows}}
        return rows.assign(**typed)

    @torch.no_grad()
    def _mixtures(self, events: Table, settings: dict[str, Any]) -> Iterator[tuple[np.ndarray, BernoulliMixture]]:
        asking = Asking.of(self.model, self._histories(events, settings))
        require_few_pairs(asking.schema, len(asking.events.entities), "Ask about fewer entities at a time.")
        for examples, batch in asking.in_order(as_mixtures=True):
            yield asking.events.entities[examples.entities], self.model(batch)

    def _numbers(self, names: str | Sequence[str]) -> list[int]:
        names = [str(name).strip() for name in ([names] if pd.api.types.is_scalar(names) else names)]
        if unknown := [name for name in names if name not in self.labels]:
            near = difflib.get_close_matches(unknown[0], self.labels, cutoff=0)
            raise UserError(
                f"The model predicts no label {unknown[0]!r}. The nearest are {', '.join(map(repr, near))}."
            )
        return sorted(set(map(self.labels.index, names)))


def _warned(histories: Histories) -> Histories:
    if histories.left_out:
        warnings.warn(f"Left out: {'; '.join(counted(histories.left_out))}.", stacklevel=4)
    for caution in histories.cautions:
        warnings.warn(f"{caution[0].upper()}{caution[1:]}.", stacklevel=4)
    return histories
