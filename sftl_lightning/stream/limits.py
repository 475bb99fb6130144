"""How much memory a stream would take, before any is taken."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.matern import ORDERS
from sftl_lightning.inference.series_posterior import SeriesPosterior
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.entries import Entries
from streamkit.errors import UserError
from streamkit.tables.splits import Split

MAX_BYTES = 8 * 2**30
# Of a timestamp's noise and width, and of a series' last value, with the room that each needs to grow.
ROW_BYTES = 2 * 24
OWN_STEP_BYTES = 2 * 48


class HistorySize(NamedTuple):
    steps: int = 0
    """An object's entries at one time are one step."""
    longest: int = 0
    """The most steps of one object, which a query about its past replays."""
    rows: int = 0
    """Timestamps and last values."""

    @classmethod
    def at_most(cls, entries: int, modes: int) -> HistorySize:
        return cls(entries * modes, entries, 2 * entries)

    @classmethod
    def of(cls, chunks: Iterable[Entries], names: dict[str, np.ndarray]) -> HistorySize:
        steps, timestamps, entries = [np.zeros(len(own), np.int64) for own in names.values()], 0, 0
        for chunk in (own.of_split(Split.TRAIN) for own in chunks):
            timestamps, entries = timestamps + len(np.unique(chunk.times)), entries + len(chunk)
            for own, codes in zip(steps, chunk.records["codes"].T, strict=True):
                own += np.bincount(np.unique(chunk.times + 1j * codes).imag.astype(np.int64), minlength=len(own))
        series = min(entries, math.prod(map(len, steps)))
        return cls(int(sum(map(np.sum, steps))), int(max(own.max(initial=0) for own in steps)), timestamps + series)

    def bytes_if_too_large(
        self,
        settings: Settings,
        objects: int,
        names: dict[str, np.ndarray],
        entries: int,
        chunks: Iterable[Entries],
        besides: int = 0,
    ) -> int | None:
        """With so many more entries, and so many bytes besides. Their chunks are read only where the limit is near."""

        def bytes_with(more: HistorySize) -> int:
            return besides + _bytes(HistorySize(*np.add(self, more).tolist()), settings, objects)

        if not settings.keep_history or bytes_with(self.at_most(entries, len(names))) <= MAX_BYTES:
            return None
        return needed if (needed := bytes_with(self.of(chunks, names))) > MAX_BYTES else None


def own_bytes(posterior: SeriesPosterior, entries: int) -> int:
    """Of the series' own parts after so many more entries, with room to grow and to replay the longest."""
    steps, so_far = posterior.chains.steps[: posterior.count], max(posterior.step_count, 1)
    longest = int(steps.max()) + entries * (int(steps.max()) / so_far if steps.any() else 1 / posterior.count)
    return posterior.chains.states.nbytes + (so_far + entries) * OWN_STEP_BYTES + int(longest) * 8 * posterior.size


def state_bytes(rank: int, kernel: str) -> int:
    size = rank * (1 + ORDERS[kernel])
    return 8 * size * (size + 1)


def most_steps(settings: Settings) -> int:
    return MAX_BYTES // _bytes(HistorySize(steps=1), settings, 0)


def check_objects(settings: Settings, objects: int, origin: str) -> None:
    if (needed := _bytes(HistorySize(), settings, objects)) > MAX_BYTES:
        raise _too_large(f"{origin}: {objects:,} objects", needed, "Lower model.rank, or use fewer objects")


def check_new_stream(settings: Settings, head: Entries, entries: int, chunks: Iterable[Entries]) -> None:
    """Before any tuning, for so many entries that begin with `head`."""
    check_objects(settings, objects := head.object_count, head.origin)
    if needed := HistorySize().bytes_if_too_large(settings, objects, head.names, entries, chunks):
        what = f"{head.origin}: {objects:,} objects and {entries:,} entries"
        raise _too_large(what, needed, "Set model.keep_history to false")


def _bytes(history: HistorySize, settings: Settings, objects: int) -> int:
    rank, kernel = int(np.max(settings.rank or 5)), settings.kernel or "matern32"
    step, replayed = 8 * (2 + rank + rank * (rank + 1) // 2), 8 * (2 + rank**2 * (1 + ORDERS[kernel]))
    return objects * state_bytes(rank, kernel) + int(np.dot(history, [step, replayed, ROW_BYTES]))


def _too_large(what: str, needed: int, fix: str) -> UserError:
    return UserError(f"{what} need about {needed / 2**30:.0f} GB, and the limit is {MAX_BYTES / 2**30:.0f} GB.\n{fix}.")
