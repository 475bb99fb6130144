"""What a logger gets besides each epoch's scores: the run's settings at its start, and its figures at its end."""

import os
from collections.abc import Mapping
from typing import Any

import yaml
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger

from streamkit.errors import UserError


class Wandb(WandbLogger):
    """Lightning's logger, without W&B's copies of the console and the code: an error may quote a row of the data.

    Args:
        project: By default $WANDB_PROJECT, or else tcmbn.
        entity: The W&B user or team.
        name: Of the run.
        group: Of runs.
    """

    def __init__(
        self, project: str | None = None, entity: str | None = None, name: str | None = None, group: str | None = None
    ) -> None:
        _report_no_errors()
        project = project or os.environ.get("WANDB_PROJECT", "tcmbn")
        settings = {"console": "off", "save_code": False, "disable_git": True, "x_disable_stats": True}
        super().__init__(name, project=project, entity=entity, group=group, settings=settings)


def start_tracking(trainer: Trainer, config: str) -> None:
    for logger in trainer.loggers:
        settings = yaml.safe_load(config)
        if isinstance(logger, WandbLogger):
            _connect(logger)
        logger.log_hyperparams({part: settings[part] for part in ("seed_everything", "model", "data")})


def finish_tracking(trainer: Trainer, metrics: Mapping[str, Any]) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger) and trainer.is_global_zero:
            # A list holds the user's own names.
            figures = {name: own for name, own in metrics.items() if name != "data" and not isinstance(own, list)}
            logger.experiment.summary.update(figures)
            logger.experiment.finish()


def _report_no_errors() -> None:
    """W&B's client would also send its makers its errors and its usage."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def _connect(logger: WandbLogger) -> None:
    import wandb

    _report_no_errors()
    try:
        logger.experiment  # noqa: B018
    except wandb.Error as error:
        raise UserError(f"W&B did not start: {error}\nRun `wandb login`, or set WANDB_MODE=offline.") from error
