"""Process-wide settings that make small steps fast on the CPU, put back when the stage ends."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning import Callback, Trainer
from threadpoolctl import threadpool_limits

from streamkit.tables.splits import Split
from streamkit.threads import one_thread

# Multiply-adds in a step's forward pass. The paper's largest setting, Synthea, has a quarter of this.
LARGE_STEP = 10**9


class CpuSettings(Callback):
    """Keeps the kernels' BLAS on one thread, torch too for small steps, and subnormal numbers out of training.

    Threads gain little on operations of microseconds, and one busy core stalls each of them: a fit can take forty
    times as long. Adam's moments for an idle component decay into the subnormal range, where arithmetic is many
    times slower on some processors.
    """

    def __init__(self) -> None:
        self._undo = ExitStack()

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._limit_threads(trainer, pl_module)
        torch.set_flush_denormal(True)
        self._undo.callback(torch.set_flush_denormal, False)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._limit_threads(trainer, pl_module)

    on_test_start = on_validation_start

    def teardown(self, *_: Any, **__: Any) -> None:
        self._undo.close()

    on_exception = teardown

    def _limit_threads(self, trainer: Trainer, model: Any) -> None:
        self._undo.enter_context(threadpool_limits(1, "blas"))
        split = Split.TRAIN if trainer.state.fn == "fit" else Split.TEST if trainer.testing else Split.VAL
        steps = trainer.datamodule.steps(split)  # type: ignore[attr-defined]
        is_small = steps.usual_events * sum(map(torch.numel, model.parameters())) < LARGE_STEP
        if model.device.type == "cpu" and (is_small or steps.shards > 1):
            self._undo.enter_context(one_thread())
