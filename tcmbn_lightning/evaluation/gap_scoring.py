"""Scores the predicted time to the next event, beside two medians of earlier gaps."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, Trainer

from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.evaluation.scoring import BASELINE_PREFIX
from tcmbn_lightning.features.batch import Batch

SCORES = "time_nll", "time_mae", "time_log_error", "time_coverage80"


class GapScoring(Callback):
    """Logs the NLL, the median's mean absolute error, the same between logarithms, and the 80% interval's coverage.

    Quantiles are slow to find and choose nothing, so a fit's epochs have only the NLL.
    """

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._sums = torch.zeros(1 + len(SCORES), dtype=torch.float64, device=pl_module.device)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        if timing := outputs["gaps"]:
            gaps = batch.gaps
            parts = [torch.ones_like(gaps), -timing.log_prob(gaps)]
            if trainer.state.fn != "fit":
                low, median, high = timing.quantiles().T
                parts += (median - gaps).abs(), (median / gaps).log().abs(), (low <= gaps) & (gaps <= high)
            self._sums[: len(parts)] += torch.stack([part.sum() for part in parts])

    on_test_start, on_test_batch_end = on_validation_start, on_validation_batch_end  # type: ignore[assignment]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._report(trainer, pl_module, Split.VAL)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._report(trainer, pl_module, Split.TEST)

    def _report(self, trainer: Trainer, model: Any, split: Split) -> None:
        count, *sums = trainer.strategy.reduce(self._sums, reduce_op="sum").tolist()
        if not count:
            return
        name, fitting = split.name.lower(), trainer.state.fn == "fit"
        figures = {f"{name}/{score}": sums[n] / count for n, score in enumerate(SCORES[:1] if fitting else SCORES)}
        if not fitting:
            errors = baseline_errors(trainer.datamodule.events, split, model.schema.training_gap)  # type: ignore[attr-defined]
            figures |= {BASELINE_PREFIX[name] + score: error for score, error in errors.items()}
        model.log_dict(figures, sync_dist=True, reduce_fx="max")


def baseline_errors(events: Events, split: Split, median_gap: float) -> dict[str, float]:
    """Of the entity's own median gap so far, and of the median gap in training, which also serves before it has any."""
    events = events.of_sequences(np.flatnonzero(np.add.reduceat(events.splits == split, events.starts[:-1])))
    sequences = np.arange(len(events.entities)).repeat(events.lengths)
    gaps, predicted = pd.Series(events.times).groupby(sequences).diff(), events.predicted(split)
    personal = gaps.groupby(sequences).expanding().median().fillna(median_gap).to_numpy()[predicted - 1]
    truth, errors = gaps.to_numpy()[predicted], {}
    for prefix, guess in (("", personal), ("global_", median_gap)):
        errors[f"{prefix}time_mae"] = float(np.abs(guess - truth).mean())
        errors[f"{prefix}time_log_error"] = float(np.abs(np.log(guess / truth)).mean())
    return errors
