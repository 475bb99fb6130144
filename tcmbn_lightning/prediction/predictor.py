"""A trained model that takes tables of events and gives data frames."""

import difflib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from streamkit.checkpoints import read_checkpoint, stored_config, write_checkpoint
from streamkit.errors import UserError, require
from streamkit.formats import Frame
from streamkit.spreadsheets import without_dictionaries
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.graphs.label_graph import LabelGraph, Sparsity
from tcmbn_lightning.graphs.pooling import Selection, model_graphs
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn.mixture import BernoulliMixture
from tcmbn_lightning.prediction.forecasts import forecasts, next_batches
from tcmbn_lightning.prediction.futures import sample_futures

Table = str | os.PathLike | Frame


class Predictor:
    """Made by `fit` or `load`. Each method takes entities' events so far, laid out as the training table was.

    Further keywords, such as `time="bought"`, replace the settings that the training table was read with.
    """

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        config = stored_config(checkpoint)
        if "schema" not in checkpoint or not {"model", "data"} <= set(config):
            raise UserError("The checkpoint is not that of one of this project's event models.")
        self._checkpoint, self._data = checkpoint, config["data"]
        self.model: EventModel = resolve_name(config["model"]["class_path"])(**config["model"]["init_args"])
        self.model.restore(checkpoint)
        self.scores: dict[str, float] = {}
        """After `fit`, the validation and test figures, named as in `metrics.json`."""

    @property
    def labels(self) -> list[str]:
        return self.model.schema.labels

    def save(self, path: str | os.PathLike) -> None:
        write_checkpoint(Path(path), self._checkpoint)

    def predict(self, events: Table, top_k: int | None = None, **settings: Any) -> pd.DataFrame:
        """The table that `lightning predict` writes."""
        require(top_k is None or top_k >= 1, "top_k", top_k, "at least 1")
        chunks = forecasts(self.model, *self._histories(events, settings), top_k)
        return pa.Table.from_batches(map(without_dictionaries, chunks)).to_pandas()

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
            columns = {
                "entity": entities.repeat(len(others)),
                "label": np.array(self.labels, object)[others][ranked].ravel(),
            }
            figures = {"probability": after, "lift": after / before}
            chunks.append(
                pd.DataFrame(
                    columns | {name: np.take_along_axis(own, ranked, 1).ravel() for name, own in figures.items()}
                )
            )
        return pd.concat(chunks, ignore_index=True)

    def most_likely_sets(self, events: Table, **settings: Any) -> pd.DataFrame:
        """For each entity, the `labels` that its next event is most likely to hold exactly, and that `probability`."""
        chunks = []
        for entities, mixture in self._mixtures(events, settings):
            sets = mixture.most_likely_set()
            labels = [[self.labels[label] for label in np.flatnonzero(held)] for held in sets.numpy()]
            chunks.append(
                pd.DataFrame(
                    {"entity": entities, "labels": labels, "probability": mixture.log_prob(sets).exp().numpy()}
                )
            )
        return pd.concat(chunks, ignore_index=True)

    def sample_futures(
        self, events: Table, steps: int = 5, samples: int = 100, seed: int = 0, **settings: Any
    ) -> pd.DataFrame:
        """For each entity, so many futures of so many events: `entity`, `sample`, `step`, `time` and `label`."""
        require(min(steps, samples) >= 1, "steps and samples", (steps, samples), "at least 1")
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            return sample_futures(self.model, *self._histories(events, settings), steps, samples)

    def graphs(self, events: Table, **settings: Any) -> list[LabelGraph]:
        """What `lightning graph` draws. It takes that command's options, such as `positions`, `entity` and `edges`.

        Here `entity` and `max_labels` are the graph's, and not settings of the table.
        """
        selection, sparsity = (
            kind(**{field.name: settings.pop(field.name) for field in fields(kind) if field.name in settings})
            for kind in (Selection, Sparsity)
        )
        return model_graphs(self.model, *self._histories(events, settings), selection, sparsity)  # type: ignore[arg-type]

    def _histories(self, events: Table, settings: dict[str, Any]) -> tuple[Events, int]:
        data = resolve_name(self._data["class_path"])(**self._data["init_args"] | {"path": events} | settings)
        data.read_histories(self.model.schema)
        if data.left_out:
            left_out = "; ".join(f"{count:,} {reason}" for reason, count in data.left_out.items())
            warnings.warn(f"Left out: {left_out}.", stacklevel=3)
        return data.events, data.hparams["window"]

    @torch.no_grad()
    def _mixtures(self, events: Table, settings: dict[str, Any]) -> Iterator[tuple[np.ndarray, BernoulliMixture]]:
        histories, window = self._histories(events, settings)
        for entities, batch in next_batches(self.model, histories, window):
            yield histories.entities[entities], self.model(batch)

    def _numbers(self, names: str | Sequence[str]) -> list[int]:
        names = list(map(str, [names] if isinstance(names, str | int) else names))
        if unknown := [name for name in names if name not in self.labels]:
            near = difflib.get_close_matches(unknown[0], self.labels, cutoff=0)
            raise UserError(f"The model has no label {unknown[0]!r}. The nearest are {', '.join(map(repr, near))}.")
        return sorted(set(map(self.labels.index, names)))


def load(path: str | os.PathLike) -> Predictor:
    """A run's `best.ckpt`, or what `Predictor.save` wrote."""
    return Predictor(read_checkpoint(Path(path)))
