"""Ends a fit after one pass, and says what that pass did."""

import time
from collections import Counter
from typing import Any

from lightning import Callback, Trainer

from streamkit.console import counted
from streamkit.runs.progress import show
from streamkit.tables.splits import Split


class OnePass(Callback):
    def __init__(self) -> None:
        self._started, self.seconds, self.entries_learned = 0.0, 0.0, 0
        self.skipped: Counter[str] = Counter()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._started, self.entries_learned, self.skipped = time.perf_counter(), 0, Counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.entries_learned += int((outputs["entries"].records["split"] == Split.TRAIN).sum())
        self.skipped.update(outputs["skipped"])
        self.seconds = time.perf_counter() - self._started
        # Lightning counts only an optimizer's steps.
        trainer.should_stop |= batch_idx + 1 == trainer.max_steps

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        trainer.should_stop = True
        show(trainer, *(f"{words}." for words in counted(self.skipped)))
        if (done := pl_module.position) < (total := len(trainer.datamodule.entries)):
            show(trainer, f"Stopped after {done:,} of {total:,} entries. Resuming goes on from there.")
