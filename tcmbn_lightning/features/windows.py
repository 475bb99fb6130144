"""The runs of a sequence's events that a model reads at once. Each example is answered from exactly one."""

from typing import NamedTuple

import numpy as np

from streamkit.arrays import Indices
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples


class Windows(NamedTuple):
    """Window w reads from event `starts[w]` on, and answers the examples from `bounds[w]` to `bounds[w + 1]`."""

    starts: Indices
    bounds: Indices
    lengths: Indices
    """How many events it reads."""


def windows_of(events: Events, examples: Examples, size: int) -> Windows:
    """A long sequence's windows overlap by half, so that no answer rests on less than half a window."""
    origins, step = events.starts[examples.entities], size // 2
    starts = origins + step * np.maximum((examples.latest + 1 - origins - size) // step + 1, 0)
    bounds = np.flatnonzero(np.diff(starts, prepend=-1, append=-1))
    bounds = bounds if len(bounds) else np.zeros(1, np.int64)
    return Windows(starts := starts[bounds[:-1]], bounds, examples.latest[bounds[1:] - 1] + 1 - starts)
