"""A running average of the weights, which predicts better than any one step's."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

# Step t's weights enter with the share PACE / (t + PACE - 1), so the average reaches back over a fifth of the steps.
PACE = 5


class RunningAverage(WeightAveraging):
    """For one fit. Validation and checkpoints have the average, and so has the model once the fit has ended."""

    def __init__(self, every: int = 1) -> None:
        super().__init__(use_buffers=False, multi_avg_fn=_move_towards)
        self._every = every

    def should_update(self, step_idx: int | None = None, epoch_idx: int | None = None) -> bool:
        """After every so many steps and, so that none is lost, after an epoch's last."""
        return self._every > 1 if step_idx is None else step_idx % self._every == 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Too early to copy the model: it gets its layers next, from the data or a checkpoint."""

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        super().setup(trainer, pl_module, "fit")
        super().on_load_checkpoint(trainer, pl_module, checkpoint)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.ckpt_path:
            super().setup(trainer, pl_module, "fit")

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Left in the trainer, it would put this fit's average in place of any weights that are scored later."""
        trainer.callbacks = [own for own in trainer.callbacks if own is not self]

    on_exception = teardown


def _move_towards(averages: list[Tensor], latest: list[Tensor], steps: Tensor) -> None:
    share = PACE / (int(steps) + PACE)
    for average, own in zip(averages, latest, strict=True):
        average.lerp_(own, share)
