"""Refusing a stream that would not fit in memory, before any is taken."""

import numpy as np

from sftl_lightning.data.entries import Entries
from sftl_lightning.inference.matern import ORDERS
from sftl_lightning.settings import Settings
from streamkit.errors import UserError

MAX_BYTES = 8 * 2**30


def state_bytes(rank: int, kernel: str) -> int:
    size = rank * (1 + ORDERS[kernel])
    return 8 * size * (size + 1)


def check_memory(settings: Settings, head: Entries, entries: int, objects: int, steps_so_far: int = 0) -> None:
    """For `entries` more that go on as `head` begins, over this many objects in all."""
    rank = int(np.max(settings.rank or 5))
    states, step = objects * state_bytes(rank, settings.kernel or "matern32"), 8 * (2 + rank + rank * (rank + 1) // 2)
    steps = entries * len(head.names) * settings.keep_history
    if states + step * (steps_so_far + steps) > MAX_BYTES and steps:
        # An object's entries at one time are one step.
        codes = head.records["codes"].T
        steps = entries * sum(len(np.unique(head.times + 1j * mode)) for mode in codes) // len(head)
    if (needed := states + step * (steps_so_far + steps)) > MAX_BYTES:
        fix = "Lower model.rank, or use fewer objects" if states > MAX_BYTES else "Set model.keep_history to false"
        raise UserError(
            f"{head.origin}: {objects:,} objects and {entries:,} entries need about {needed / 2**30:.0f} GB at rank "
            f"{rank}, and the limit is {MAX_BYTES / 2**30:.0f} GB.\n{fix}."
        )
