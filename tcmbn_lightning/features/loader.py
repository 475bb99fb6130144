"""Which windows make each step, and which process takes which."""

import heapq
from collections.abc import Callable, Iterator

import numpy as np

from streamkit.arrays import Indices
from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.features.batches import Batches, cuts_of


class Loader:
    """One process's share of each batch. Every process takes the same number of steps, and none repeats.

    Args:
        batch_size: windows a batch, over all processes. None gives large batches in a fixed order, for evaluation.
        seed: of the present epoch's shuffle.
        most: an epoch draws only so many of the windows.
    """

    def __init__(
        self,
        batches: Batches,
        batch_size: int | None,
        seed: Callable[[], list[int]],
        rank: int,
        processes: int,
        most: int | None = None,
    ) -> None:
        self._batches, self._sizes, self._rank, self._processes = batches, batches.sizes, rank, processes
        self._seed, self._drawn = seed if batch_size else None, min(len(self._sizes), most or len(self._sizes))
        if batch_size:
            self._cuts = np.arange(0, self._drawn, batch_size)
        else:
            self._cuts = cuts_of(np.sort(self._sizes), processes * batches.most_rows)

    def __len__(self) -> int:
        return len(self._cuts)

    def __iter__(self) -> Iterator[Batch]:
        if self._seed:
            order = np.random.default_rng(self._seed()).permutation(len(self._sizes))[: self._drawn]
        else:
            order = np.argsort(self._sizes, kind="stable")
        # Small batches take half the time when they are made in a row, with no step between them.
        made, rows = [], 0
        for chosen in map(self._share, np.split(order, self._cuts[1:])):
            made.append(self._batches.of(chosen))
            if (rows := rows + made[-1].events) >= self._batches.most_rows:
                yield from made
                made, rows = [], 0
        yield from made

    def _share(self, chosen: Indices) -> Indices:
        """Each window, the longest first, goes to the process that has the least so far."""
        if self._processes == 1:
            return chosen
        loads, own = [(0, rank) for rank in range(self._processes)], []
        for window in chosen[np.argsort(-self._sizes[chosen], kind="stable")]:
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + int(self._sizes[window]), rank))
            own += [window] * (rank == self._rank)
        return np.array(own, np.int64)
