"""Batches without padding: sequences laid end to end, each event beside the labels of the next."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from lightning import Trainer
from numpy.typing import NDArray
from torch import Tensor

from streamkit.compiling import jit
from streamkit.storage.checkpoints import global_seed
from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events, Indices, offsets_of
from tcmbn_lightning.data.windows import FIRST_TARGET, ORIGIN, START, STOP

# An evaluation batch has about this many events × labels, and no more events than this.
EVALUATION_CELLS, EVALUATION_EVENTS = 2**19, 2**12


@dataclass(slots=True)
class Batch:
    """One row for each event that has a next one. Sequence s is rows `offsets[s]` to `offsets[s + 1]`.

    Each window of a long sequence is a sequence here.
    """

    times: Tensor
    """[rows], since the sequence's first event."""
    labels: Tensor
    """[rows, labels], multi-hot."""
    offsets: Indices
    targets: Tensor
    """[scored rows, labels]: the next event's labels."""
    scored: Tensor | None
    """The rows whose next event lies in this batch's split, or None for all. The others serve only as history."""
    gaps: Tensor
    """[scored rows]: the time to the next event."""
    earlier_counts: NDArray[np.float32]
    """[sequences, labels]: how many of the events before the window held each label."""
    windows: Indices
    source: Events
    """All the events, in which the windows lie."""

    @property
    def earlier_events(self) -> Indices:
        """[sequences]: how many events went before the window."""
        return self.windows[:, START] - self.windows[:, ORIGIN]

    @property
    def events(self) -> int:
        """Those that are predicted, and the sequences' first."""
        return len(self.targets) + self.earlier_events.tolist().count(0)

    def scored_rows(self, rows: Tensor) -> Tensor:
        return rows if self.scored is None else rows[self.scored]

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        if self.times.device == device:
            return self
        times, labels, targets, gaps = (
            part.to(device, non_blocking=non_blocking) for part in (self.times, self.labels, self.targets, self.gaps)
        )
        scored = None if self.scored is None else self.scored.to(device)
        return replace(self, times=times, labels=labels, targets=targets, gaps=gaps, scored=scored)


@jit("(i8[:, ::1], i8, i8, f8[::1], i1[::1], i8[::1], i4[::1])")
def _lay_out(
    windows: Indices,
    labels: int,
    split: int,
    times: NDArray[np.float64],
    splits: NDArray[np.int8],
    label_starts: Indices,
    label_ids: NDArray[np.int32],
) -> tuple[np.ndarray, ...]:
    """The one place where targets are shifted by an event."""
    offsets, earlier = np.zeros(len(windows) + 1, np.int64), np.zeros((len(windows), labels), np.float32)
    for sequence in range(len(windows)):
        offsets[sequence + 1] = offsets[sequence] + windows[sequence, STOP] - windows[sequence, START] - 1
    elapsed, now = np.empty(offsets[-1], np.float32), np.zeros((offsets[-1], labels), np.float32)
    most, count = (windows[:, STOP] - windows[:, FIRST_TARGET]).sum(), 0
    following, gaps, scored = np.zeros((most, labels), np.float32), np.empty(most, np.float32), np.empty(most, np.int64)
    for sequence in range(len(windows)):
        start = windows[sequence, START]
        for label in label_ids[label_starts[windows[sequence, ORIGIN]] : label_starts[start]]:
            earlier[sequence, label] += 1
        for row in range(offsets[sequence], offsets[sequence + 1]):
            event = start + row - offsets[sequence]
            elapsed[row] = times[event] - times[start]
            for label in label_ids[label_starts[event] : label_starts[event + 1]]:
                now[row, label] = 1
            if splits[event + 1] == split and event + 1 >= windows[sequence, FIRST_TARGET]:
                for label in label_ids[label_starts[event + 1] : label_starts[event + 2]]:
                    following[count, label] = 1
                gaps[count], scored[count] = times[event + 1] - times[event], row
                count += 1
    return offsets, earlier, elapsed, now, following[:count], scored[:count], gaps[:count]


def make_batch(events: Events, windows: Indices, labels: int, split: Split) -> Batch:
    arrays = events.times, events.splits, events.label_starts, events.label_ids
    offsets, earlier, *parts = _lay_out(windows, labels, split.value, *arrays)
    times, now, targets, scored, gaps = map(torch.from_numpy, parts)
    return Batch(
        times, now, offsets, targets, None if len(scored) == len(times) else scored, gaps, earlier, windows, events
    )


class Batches:
    """One process's share of each batch of a split. Every process takes the same number of steps, and none repeats.

    Args:
        batch_size: sequences a batch, over all processes, shuffled anew each epoch. None gives large batches in a
            fixed order, for evaluation.
        trainer: tells the epoch and the process. None is the first epoch of a single process.
    """

    def __init__(
        self,
        events: Events,
        windows: Indices,
        labels: int,
        split: Split,
        batch_size: int | None,
        trainer: Trainer | None,
    ) -> None:
        self._events, self._labels, self._split, self._trainer = events, labels, split, trainer
        self._rank, self._processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        self._windows = windows
        self._lengths = windows[:, STOP] - windows[:, START]
        self._shuffled = batch_size is not None
        if batch_size:
            self._cuts = np.arange(0, len(self._windows), batch_size)
        else:
            budget = self._processes * min(EVALUATION_EVENTS, EVALUATION_CELLS // labels)
            self._cuts = np.unique(offsets_of(np.sort(self._lengths))[:-1] // budget, return_index=True)[1]

    def __len__(self) -> int:
        return len(self._cuts)

    def __iter__(self) -> Iterator[Batch]:
        if self._shuffled:
            epoch = self._trainer.current_epoch if self._trainer else 0
            order = np.random.default_rng([global_seed(), epoch]).permutation(len(self._windows))
        else:
            order = np.argsort(self._lengths, kind="stable")
        for chosen in np.split(order, self._cuts[1:]):
            yield make_batch(self._events, self._windows[self._share(chosen)], self._labels, self._split)

    def _share(self, chosen: Indices) -> Indices:
        """Each window, the longest first, goes to the process that has the least so far."""
        if self._processes == 1:
            return chosen
        loads, own = [(0, rank) for rank in range(self._processes)], []
        for window in chosen[np.argsort(-self._lengths[chosen], kind="stable")]:
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + int(self._lengths[window]), rank))
            own += [window] * (rank == self._rank)
        return np.array(own, np.int64)
