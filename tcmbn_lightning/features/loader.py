"""Which windows make each step, and which process takes which."""

import heapq
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap

import numpy as np

from streamkit.arrays import Indices
from streamkit.threads import in_threads
from tcmbn_lightning.features.batch import Batch, Shards
from tcmbn_lightning.features.batches import Batches, cuts_of


class Loader:
    """One process's share of each batch. Every process takes the same number of steps, and none repeats.

    Args:
        batch_size: windows a batch, over all processes. None gives large batches in a fixed order, for evaluation.
        seed: of the present epoch's shuffle.
        most: an epoch draws only so many of the windows.
        shards: with more than one, each step comes in so many parts.
        threads: for those parts, or else to make the next batches meanwhile.
    """

    def __init__(
        self,
        batches: Batches,
        batch_size: int | None,
        seed: Callable[[], list[int]],
        rank: int,
        processes: int,
        most: int | None = None,
        shards: int = 1,
        threads: int = 1,
    ) -> None:
        self._shards, self._threads = shards, threads
        self._batches, self._sizes, self._rank, self._processes = batches, batches.sizes, rank, processes
        self._seed, self._drawn = seed if batch_size else None, min(len(self._sizes), most or len(self._sizes))
        if batch_size:
            self._cuts = np.arange(0, self._drawn, batch_size)
        else:
            self._cuts = cuts_of(np.sort(self._sizes), processes * batches.most_rows)

    def __len__(self) -> int:
        return len(self._cuts)

    def __iter__(self) -> Iterator[Batch | Shards]:
        if self._seed:
            order = np.random.default_rng(self._seed()).permutation(len(self._sizes))[: self._drawn]
        else:
            order = np.argsort(self._sizes, kind="stable")
        steps = enumerate(map(self._share, np.split(order, self._cuts[1:])))
        seeded = ((chosen, abs(hash((*self._seed(), step, self._rank))) if self._seed else 0) for step, chosen in steps)
        if self._shards > 1:
            yield from starmap(self._sharded, seeded)
        elif self._threads > 1:
            yield from in_threads(lambda own: self._batches.of(*own), seeded, self._threads)
        else:
            # Small batches take half the time when they are made in a row, with no step between them.
            made, rows = [], 0
            for chosen, seed in seeded:
                made.append(self._batches.of(chosen, seed))
                if (rows := rows + made[-1].events) >= self._batches.most_rows:
                    yield from made
                    made, rows = [], 0
            yield from made

    def _sharded(self, chosen: Indices, seed: int) -> Shards:
        parts = [partial(self._batches.of, own, seed + n) for n, own in enumerate(self._dealt(chosen, self._shards))]
        return Shards(list(parts), seed, self._threads, *self._batches.sizes_of(chosen))

    def _share(self, chosen: Indices) -> Indices:
        return chosen if self._processes == 1 else self._dealt(chosen, self._processes)[self._rank]

    def _dealt(self, chosen: Indices, hands: int) -> list[Indices]:
        """Each window, the longest first, goes to the hand that has the least so far."""
        chosen, loads, owners = (
            chosen[np.argsort(-self._sizes[chosen], kind="stable")],
            [(0, n) for n in range(hands)],
            [],
        )
        for size in self._sizes[chosen].tolist():
            load, hand = loads[0]
            heapq.heapreplace(loads, (load + size, hand))
            owners.append(hand)
        return [chosen[np.equal(owners, hand)] for hand in range(hands)]
