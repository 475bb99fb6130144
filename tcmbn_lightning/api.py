"""`lightning fit --config events` as a function that leaves no files, and a checkpoint as a `Predictor`."""

import copy
import difflib
import inspect
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning import Trainer, seed_everything

from streamkit.configs import read_yaml, shipped_configs
from streamkit.errors import UserError, require
from streamkit.runs.pipeline import Pipeline
from streamkit.runs.trainers import quiet_lightning
from streamkit.signals import exiting_on_sigterm
from streamkit.storage.checkpoints import arguments_of, defined_class, read_checkpoint
from streamkit.storage.files import scratch_folder
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.models.tcmbn_plus import TCMBNPlus
from tcmbn_lightning.prediction.predictor import Predictor, Table


def fit(
    events: Table,
    model: EventModel | None = None,
    max_epochs: int | None = None,
    seed: int = 0,
    verbose: bool = True,
    **settings: Any,
) -> Predictor:
    """Train on a table, and keep the epoch that validates best. After a split by time, go on to the latest rows.

    Args:
        model: by default a `TCMBNPlus`.
        verbose: print what was read, the progress and the scores.
        settings: those of `EventsData`, such as `entity`, `time` and `labels`; and those of Lightning's `Trainer`, such
            as `accelerator` and `logger`. With a `default_root_dir`, the run's folder is kept there.
    """
    require(model is None or isinstance(model, EventModel), "model", model, "a model, such as TCMBN()")
    require(max_epochs is None or max_epochs >= 1, "max_epochs", max_epochs, "at least 1")
    config = read_yaml(shipped_configs()["events"])
    of_data, of_trainer = _sorted_out(settings)
    epochs = max_epochs or config["trainer"]["max_epochs"]
    of_trainer = {"max_epochs": epochs, "enable_progress_bar": verbose} | of_trainer
    checkpointing = of_trainer.get("enable_checkpointing")
    require(checkpointing is not False, "enable_checkpointing", checkpointing, "on, to keep the best epoch")
    quiet_lightning()
    seed_everything(seed, verbose=False)
    model, data = model or TCMBNPlus(), EventsData(events, **config["data"]["init_args"] | of_data)
    with exiting_on_sigterm(), scratch_folder() as scratch:
        root = None if "default_root_dir" in of_trainer else scratch
        pipeline = Pipeline("fit", model, data, of_trainer, _config(model, data, of_trainer, seed), root, verbose)
        if pipeline.trainer.world_size > 1:
            raise UserError("`fit` runs in one process. For several, use `lightning fit --config events --config ddp`.")
        pipeline.start()
        pipeline.fit()
        pipeline.finish(report=root is None)
        path = pipeline.fit_final() or Path(pipeline.checkpoints.best_model_path)
        return _predictor(copy.deepcopy(model), read_checkpoint(path))


def load(path: str | os.PathLike) -> Predictor:
    """A run's `final.ckpt` or `best.ckpt`, or what `Predictor.save` wrote."""
    if "schema" not in (checkpoint := read_checkpoint(Path(path))):
        raise UserError("The checkpoint is not that of an event model.")
    return _predictor(_new_model(checkpoint), checkpoint)


def _predictor(model: Any, checkpoint: dict[str, Any]) -> Predictor:
    model.task.load(checkpoint)
    return Predictor(model.cpu(), checkpoint, _update)


def _update(checkpoint: dict[str, Any], data: EventsData, verbose: bool) -> Predictor:
    model, seed = _new_model(checkpoint), checkpoint["settings"]["seed_everything"]
    quiet_lightning()
    seed_everything(seed, verbose=False)
    with exiting_on_sigterm(), scratch_folder() as scratch:
        path = Pipeline("update", model, data, {}, "", scratch, verbose).update(checkpoint)
        return _predictor(_new_model(checkpoint), read_checkpoint(path))


def _new_model(checkpoint: dict[str, Any]) -> EventModel:
    stored = checkpoint["settings"]["model"]
    return defined_class(EventModel, stored["class_path"])(**stored["init_args"])


def _sorted_out(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """The data's, and the trainer's."""
    of_data, of_trainer = (list(inspect.signature(kind).parameters) for kind in (EventsData, Trainer))
    if unknown := [name for name in settings if name not in of_data + of_trainer]:
        near = ", ".join(difflib.get_close_matches(unknown[0], of_data + of_trainer, cutoff=0))
        raise UserError(
            f"`fit` has no setting {unknown[0]!r}. The nearest are {near}.\n"
            "A model's own go to the model, as in model=TCMBNPlus(dropout=0.1)."
        )
    return [{name: value for name, value in settings.items() if name in own} for own in (of_data, of_trainer)]


def _config(model: EventModel, data: EventsData, of_trainer: dict[str, Any], seed: int) -> str:
    """As the command writes it, without the trainer's settings that are objects."""
    plain = {name: value for name, value in of_trainer.items() if isinstance(value, int | float | str)}
    config = {"seed_everything": seed, "trainer": plain, "model": arguments_of(model), "data": arguments_of(data)}
    return yaml.safe_dump(json.loads(json.dumps(config, default=_plain)), sort_keys=False)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else repr(value)
