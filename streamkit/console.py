"""What a run shows while it works: one progress bar or, in a log file, a line an epoch."""

import sys
from typing import Any

import pandas as pd
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from tqdm import tqdm


def show(trainer: Trainer, *parts: RenderableType) -> None:
    """Print once, however many processes run. Text is never taken for markup."""
    if trainer.is_global_zero:
        for part in parts:
            Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(part)


def console_table(frame: pd.DataFrame, spelling: str) -> Table:
    """The first column names the rows. An undefined number is a dash."""
    table = Table(frame.columns[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in frame.columns[1:]:
        table.add_column(heading, justify="right")
    for row in frame.itertuples(index=False):
        table.add_row(*(cell if isinstance(cell, str) else format(cell, spelling).replace("nan", "-") for cell in row))
    return table


def progress_bar(title: str, total: float | None, done: float = 0, enabled: bool = True) -> tqdm:
    """Shown on a terminal only, and gone once it is closed."""
    return tqdm(
        desc=title,
        initial=done,
        total=total,
        bar_format="{desc} {percentage:3.0f}% |{bar:30}| {elapsed}, at most {remaining} more{postfix}",
        disable=not (enabled and sys.stdout.isatty()),
        file=sys.stdout,
        smoothing=0,
        mininterval=0.25,
        leave=False,
    )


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
