"""A running average of the weights, which predicts better than any one step's."""

from functools import partial
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import nn

from streamkit.private import average_of

# Step t's weights enter with the share PACE / (t + PACE - 1), so the average reaches back over a fifth of the steps.
PACE = 5


class RunningAverage(WeightAveraging):
    """For one fit. Validation and checkpoints have the average, and so has the model once the fit has ended."""

    def __init__(self, every: int = 1) -> None:
        super().__init__(use_buffers=False)
        self._every = every

    def should_update(self, step_idx: int | None = None, epoch_idx: int | None = None) -> bool:
        """After every so many steps and, so that none is lost, after an epoch's last."""
        return self._every > 1 if step_idx is None else step_idx % self._every == 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Too early to copy the model: it gets its layers next, from the data or a checkpoint."""

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._begin(trainer, pl_module)
        super().on_load_checkpoint(trainer, pl_module, checkpoint)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.ckpt_path:
            self._begin(trainer, pl_module)

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Left in the trainer, it would put this fit's average in place of any weights that are scored later."""
        trainer.callbacks = [own for own in trainer.callbacks if own is not self]

    on_exception = teardown

    def _begin(self, trainer: Trainer, model: LightningModule) -> None:
        super().setup(trainer, model, "fit")
        average = average_of(self)
        average.module.to(trainer.strategy.root_device)
        average.n_averaged, average.update_parameters = torch.tensor(0), partial(move_towards, average)


@torch.no_grad()
def move_towards(average: Any, model: nn.Module) -> None:
    """torch's own keeps its count on the device and waits for it, and copies every buffer."""
    share = PACE / (int(average.n_averaged) + PACE)
    for mean, latest in zip(average.parameters(), model.parameters(), strict=True):
        mean.lerp_(latest, share)
    average.n_averaged += 1
