"""What a run shows while it works: one progress bar or, in a log file, a line an epoch."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.console import Console, RenderableType
from tqdm import tqdm

from streamkit.console import progress_bar


def show(trainer: Trainer, *parts: RenderableType) -> None:
    """Print once, however many processes run. Text is never taken for markup."""
    if trainer.is_global_zero:
        for part in parts:
            Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(part)


class FitProgress(ProgressBar):
    """One bar for the whole fit, with the latest monitored score."""

    def __init__(self, monitor: str) -> None:
        super().__init__()
        self._monitor = monitor
        self._enabled = True
        self._bar = tqdm(disable=True)

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = trainer.num_training_batches
        total = max(trainer.max_epochs or 0, 0) * steps
        self._bar = progress_bar("Training", total or None, trainer.current_epoch * steps, self._enabled)

    def on_train_batch_end(self, *_: Any) -> None:
        self._bar.update()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._monitor:
            return
        status = f"epoch {trainer.current_epoch + 1}"
        if self._monitor in trainer.callback_metrics:
            status += f", {self._monitor} {trainer.callback_metrics[self._monitor]:.4f}"
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
        elif self._enabled:
            show(trainer, f"  {status}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._bar.close()
