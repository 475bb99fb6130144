"""Sets the stream's latest forecasts beside the simplest one: that each series stays at its last value."""

from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightning import Callback, LightningModule, Trainer

from sftl_lightning.data.sorted_entries import SortedEntries
from sftl_lightning.stream.entries import Entries
from sftl_lightning.stream.last_values import LastValues, Readings
from streamkit.report.resampling import resampled_sums, units_of
from streamkit.tables.splits import Split

KEPT_ENTRIES, FEWEST_ENTRIES = 200_000, 20


class Comparison(NamedTuple):
    entries: int
    rmse: float
    baseline_rmse: float
    low: float
    high: float
    """A 95% interval of the first RMSE over the second."""
    resampled: str


class LastValueComparison(Callback):
    """It keeps the latest entries in memory, and reads the rest again only when asked to compare."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[Entries, np.ndarray]] = deque()
        self._kept = 0

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._chunks.clear()
        self._kept, self._before_the_run = 0, pl_module.state.last_values.latest()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        learned = outputs["entries"].records["split"] == Split.TRAIN
        self._chunks.append((outputs["entries"][learned], outputs["answers"].means[learned]))
        self._kept += int(learned.sum())
        while self._kept - len(self._chunks[0][0]) >= KEPT_ENTRIES:
            self._kept -= len(self._chunks.popleft()[0])

    def compare(self, entries: SortedEntries) -> Comparison | None:
        """On the later half of the kept entries, where their series has had a value."""
        if not self._kept:
            return None
        chunks, forecasts = zip(*self._chunks, strict=True)
        kept = Readings.of(replace(chunks[0], records=np.concatenate([chunk.records for chunk in chunks])))
        later = kept.times >= kept.times[self._kept // 2]
        asked, last_values = kept.rows(later), LastValues(self._before_the_run)
        wanted = pd.Index(asked.series).unique()
        for start, stop in entries.spans(0, KEPT_ENTRIES):
            earlier = Readings.of(entries.read(start, stop).of_split(Split.TRAIN))
            last_values.add(earlier.rows((earlier.times < asked.times[0]) & (wanted.get_indexer(earlier.series) >= 0)))
        last = last_values.forecasts(asked)
        if (known := ~np.isnan(last)).sum() < FEWEST_ENTRIES:
            return None
        ours, theirs = ((asked.values - own)[known] ** 2 for own in (np.concatenate(forecasts)[later], last))
        if not theirs.any():
            return None
        units, words = units_of(asked.series[known], "series")
        own_sums, their_sums = resampled_sums(units, ours, theirs)
        low, high = np.sqrt(np.quantile(own_sums / np.maximum(their_sums, theirs.sum() * 1e-12), [0.025, 0.975]))
        return Comparison(len(ours), ours.mean() ** 0.5, theirs.mean() ** 0.5, low, high, words)
