"""Sets the stream's latest forecasts beside the simplest one: that each series stays at its last value."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightning import Callback, LightningModule, Trainer

from streamkit.report.resampling import resampled_sums, units_of
from streamkit.splits import Split

KEPT_ENTRIES, FEWEST_ENTRIES = 200_000, 40


class Comparison(NamedTuple):
    entries: int
    rmse: float
    baseline_rmse: float
    low: float
    high: float
    """A 95% interval of the first RMSE over the second."""
    resampled: str


class LastValue(Callback):
    """It keeps some entries in memory, and none in a checkpoint."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[np.ndarray, np.ndarray]] = deque()
        self._kept = 0

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        learned = (records := outputs["entries"].records)["split"] == Split.TRAIN
        self._chunks.append((records[learned], outputs["answers"].means[learned]))
        self._kept += int(learned.sum())
        while self._kept - len(self._chunks[0][0]) >= KEPT_ENTRIES:
            self._kept -= len(self._chunks.popleft()[0])

    def compare(self) -> Comparison | None:
        """On the later half of the kept entries. A series without a value yet is given the mean of earlier times."""
        if self._kept < FEWEST_ENTRIES:
            return None
        records, forecasts = map(np.concatenate, zip(*self._chunks, strict=True))
        codes = pd.DataFrame(records["codes"])
        series = codes.groupby(list(codes)).ngroup().to_numpy()
        values, times = pd.Series(records["value"]), records["time"]
        last = values.groupby([series, times]).mean().groupby(level=0).shift()
        last = last.reindex(pd.MultiIndex.from_arrays([series, times])).to_numpy()
        earlier = times.searchsorted(times)
        means = np.r_[0, values.cumsum()][earlier] / np.maximum(earlier, 1)
        later = (times >= times[len(times) // 2]) & (earlier > 0)
        ours, theirs = (
            (records["value"] - own)[later] ** 2 for own in (forecasts, np.where(np.isnan(last), means, last))
        )
        if not theirs.any():
            return None
        units, words = units_of(series[later], "series")
        own_sums, their_sums = resampled_sums(units, ours, theirs)
        low, high = np.sqrt(np.quantile(own_sums / np.maximum(their_sums, theirs.sum() * 1e-12), [0.025, 0.975]))
        return Comparison(len(ours), ours.mean() ** 0.5, theirs.mean() ** 0.5, low, high, words)
