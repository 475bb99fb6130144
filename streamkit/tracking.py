"""What a logger gets besides each epoch's scores: the run's settings at its start, and its figures at its end."""

from collections.abc import Mapping
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger

from streamkit.errors import UserError


def start_tracking(trainer: Trainer, settings: dict[str, Any]) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            _connect(logger)
        logger.log_hyperparams({part: settings[part] for part in ("seed_everything", "model", "data")})


def finish_tracking(trainer: Trainer, metrics: Mapping[str, Any]) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger) and trainer.is_global_zero:
            logger.experiment.summary.update({name: value for name, value in metrics.items() if name != "data"})
            logger.experiment.finish()


def _connect(logger: WandbLogger) -> None:
    import wandb

    try:
        logger.experiment  # noqa: B018
    except wandb.Error as error:
        raise UserError(f"W&B did not start: {error}\nRun `wandb login`, or set WANDB_MODE=offline.") from error
