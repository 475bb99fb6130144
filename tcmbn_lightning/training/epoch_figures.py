"""Each epoch's loss and speed, logged once an epoch because logging every step would slow it."""

import math
import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from streamkit.errors import UserError
from tcmbn_lightning.features.batch import Batch


class EpochFigures(Callback):
    """Logs `train/loss` an event and `train/events_per_second`, and stops a fit whose loss is not finite."""

    def __init__(self) -> None:
        self.speeds: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._loss = torch.zeros((), device=pl_module.device)
        self._events = self._targets = 0
        self._started = time.perf_counter()

    # A run resumed within an epoch does not start that epoch again.
    on_train_start = on_train_epoch_start

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._loss += outputs["loss"]
        self._events += batch.events
        self._targets += batch.examples

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._paused = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._started += time.perf_counter() - self._paused
            figure = "val/calibration_error" if pl_module.sees_next_time else "val/nll"
            _require_finite(trainer, float(trainer.callback_metrics[figure]))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        own = torch.cat([self._loss[None], self._loss.new_tensor([self._events, self._targets])])
        loss, events, targets = trainer.strategy.reduce(own, reduce_op="sum").tolist()
        _require_finite(trainer, loss)
        if events:
            self.speeds.append(events / (time.perf_counter() - self._started))
            # Undo the scaling of each step's loss for several processes and for accumulation.
            loss *= trainer.accumulate_grad_batches / trainer.world_size
            figures = {"train/loss": loss / targets, "train/events_per_second": self.speeds[-1]}
            pl_module.log_dict(figures, sync_dist=True)


def _require_finite(trainer: Trainer, loss: float) -> None:
    if not math.isfinite(loss):
        raise UserError(
            f"The loss became {loss} in epoch {trainer.current_epoch + 1}; the checkpoints are from before that. "
            "Start again with a lower --model.learning_rate."
        )
