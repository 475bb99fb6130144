"""`lightning fit --config events`, as a function that leaves no files."""

import tempfile
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint

from streamkit.checkpoints import read_checkpoint
from streamkit.cli import TRAINER_DEFAULTS, quiet_lightning
from streamkit.configs import shipped_configs
from streamkit.console import FitProgress, show
from streamkit.errors import require
from tcmbn_lightning.data.module import EventsData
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
    """Train on a table, and keep the epoch that validates best.

    Args:
        model: by default a `TCMBNPlus`.
        verbose: print what was read, the progress and the scores.
        settings: those of `EventsData`, such as `entity`, `time`, `labels` and `resolution`.
    """
    require(model is None or isinstance(model, EventModel), "model", model, "a model, such as TCMBN()")
    require(max_epochs is None or max_epochs >= 1, "max_epochs", max_epochs, "at least 1")
    config = yaml.safe_load(shipped_configs()["events"].read_text(encoding="utf-8"))
    quiet_lightning()
    seed_everything(seed, verbose=False)
    model, data = model or TCMBNPlus(), EventsData(events, **config["data"]["init_args"] | settings)
    data.setup("fit")
    with tempfile.TemporaryDirectory() as folder:
        best = ModelCheckpoint(folder, monitor=model.monitor, mode=model.monitor_mode)
        trainer = Trainer(
            **TRAINER_DEFAULTS,
            max_epochs=max_epochs or config["trainer"]["max_epochs"],
            callbacks=[best, *[FitProgress(model.monitor)] * verbose],
            enable_progress_bar=verbose,
        )
        if verbose:
            show(trainer, *data.describe(), "")
        trainer.fit(model, data)
        checkpoint = read_checkpoint(Path(best.best_model_path))
        (validation,) = trainer.validate(model, data, best.best_model_path, verbose=False, weights_only=True)
    scores = dict(validation)
    if data.has_test_split():
        scores |= trainer.test(model, datamodule=data, verbose=False)[0]
    if verbose:
        show(trainer, model.score_table(scores, model.splits_to_score()[-1]))
    predictor = Predictor(checkpoint)
    predictor.scores = scores
    return predictor
