"""The stretches of sequences that a model reads at once. Each event is predicted in exactly one."""

import numpy as np

from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events, Indices, offsets_of

ORIGIN, START, FIRST_TARGET, STOP = range(4)


def windows_of(events: Events, split: Split, size: int) -> Indices:
    """[windows, 4], for those with an event to predict in the split.

    A window reads the events from `START` up to `STOP`, and predicts those from `FIRST_TARGET` on. Its sequence begins
    at `ORIGIN`. A long sequence's windows overlap by half, so that no prediction rests on less than half a window.
    """
    step = size // 2
    counts = 1 + np.maximum(-((size - events.lengths) // step), 0)
    origins, ends = np.repeat(events.starts[:-1], counts), np.repeat(events.starts[1:], counts)
    starts = origins + step * (np.arange(len(origins)) - np.repeat(offsets_of(counts)[:-1], counts))
    first_targets = np.where(starts == origins, starts + 1, starts + size - step)
    targets = np.flatnonzero(events.splits == split)
    low, high = np.searchsorted(targets, first_targets), np.searchsorted(targets, np.minimum(starts + size, ends))
    used = high > low
    return np.column_stack([origins[used], starts[used], first_targets[used], targets[high[used] - 1] + 1])
