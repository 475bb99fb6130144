"""Scores the labels' chances and, within a horizon, their counts and who is active."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from tcmbn_lightning.evaluation.metrics import log_losses
from tcmbn_lightning.features.batch import Batch, weighted

MEANS = "nll", "log_loss", "active_log_loss"
TOTALS = "active_expected", "active_seen", "count_expected", "count_seen"


class LossScoring(Callback):
    """With a horizon or a large catalogue these alone are found after each epoch, since they need no sorting."""

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._sums = torch.zeros(1 + len(MEANS) + len(TOTALS), dtype=torch.float64, device=pl_module.device)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        if not (pl_module.schema.horizon or pl_module.schema.core):
            return
        chances = outputs["probabilities"]
        losses = weighted(log_losses(chances, batch.targets), batch.columns)
        parts: list[Tensor] = [torch.ones_like(batch.gaps), -outputs["log_prob"], losses]
        if outputs["activity"] and batch.outcomes:
            (active, repeats), came = outputs["activity"], batch.outcomes.happened
            parts += (
                log_losses(active, came),
                active,
                came,
                weighted(chances * repeats, batch.columns),
                batch.next_labels.values,
            )
        self._sums[: len(parts)] += torch.stack([part.sum().double() for part in parts])

    on_test_start, on_test_batch_end = on_validation_start, on_validation_batch_end  # type: ignore[assignment]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not (pl_module.schema.horizon or pl_module.schema.core):
            return
        count, *sums = trainer.strategy.reduce(self._sums, reduce_op="sum").tolist()
        split, names = "test" if trainer.testing else "val", MEANS + TOTALS if pl_module.schema.horizon else MEANS[:2]
        figures = {
            f"{split}/{name}": own / (count if name in MEANS else 1) for name, own in zip(names, sums, strict=False)
        }
        pl_module.log_dict(figures, sync_dist=True, reduce_fx="max")

    on_test_epoch_end = on_validation_epoch_end
