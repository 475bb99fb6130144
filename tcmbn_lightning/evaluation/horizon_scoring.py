"""Scores who is active within a horizon, and the chances and counts of their labels."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from tcmbn_lightning.evaluation.metrics import log_losses
from tcmbn_lightning.features.batch import Batch

MEANS = "nll", "log_loss", "active_log_loss"
TOTALS = "active_expected", "active_seen", "count_expected", "count_seen"


class HorizonScoring(Callback):
    """These alone are found after each epoch, since they need no sorting."""

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._sums = torch.zeros(1 + len(MEANS) + len(TOTALS), dtype=torch.float64, device=pl_module.device)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        assert batch.outcomes
        (active, repeats), came, chances = outputs["activity"], batch.outcomes.happened, outputs["probabilities"]
        losses = -outputs["log_prob"], log_losses(chances, batch.targets), log_losses(active, came)
        parts: list[Tensor] = [
            torch.ones_like(active),
            *losses,
            active,
            came,
            chances * repeats,
            batch.next_labels.values,
        ]
        self._sums += torch.stack([part.sum().double() for part in parts])

    on_test_start, on_test_batch_end = on_validation_start, on_validation_batch_end  # type: ignore[assignment]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        count, *sums = trainer.strategy.reduce(self._sums, reduce_op="sum").tolist()
        split, names = "test" if trainer.testing else "val", MEANS + TOTALS
        figures = {
            f"{split}/{name}": own / (count if name in MEANS else 1) for name, own in zip(names, sums, strict=True)
        }
        pl_module.log_dict(figures, sync_dist=True, reduce_fx="max")

    on_test_epoch_end = on_validation_epoch_end
