"""What a model remembers of the events that it has learned from, so that it is never scored on them unawares."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from streamkit.splits import Split
from tcmbn_lightning.data.events import Events

# In days this is a millisecond, which one time spelled in two ways does not differ by.
TIME_DECIMALS = 8


@dataclass
class Learned:
    """No id and no row: those are read again from the table, while it is still there."""

    reading: dict[str, Any]
    """The `class_path` and `init_args` of the latest table that it was trained on."""
    edition: str
    fingerprint: int
    until: float = math.inf
    """The time of that table's latest event in training or validation."""
    earlier_until: float = -math.inf
    """The same, of the other tables that it was trained on before."""
    found: Events | None = field(default=None, repr=False, compare=False)
    """That table's events, once they have been read again."""

    @classmethod
    def of(cls, events: Events, reading: dict[str, Any], edition: str, earlier: "Learned | None") -> "Learned":
        learned = cls(
            reading,
            edition,
            events.fingerprint(),
            float(events.times[events.splits != Split.TEST].max(initial=-math.inf)),
        )
        if earlier:
            same = earlier.fingerprint == learned.fingerprint
            learned.earlier_until = earlier.earlier_until if same else max(earlier.until, earlier.earlier_until)
        return learned

    def stored(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("edition", "fingerprint", "until", "earlier_until")}


def among(events: Events, others: Events, before: Split) -> NDArray[np.bool_] | None:
    """Which events the others hold too, by entity and time, in a split before this one.

    None where the two share no event, as when ids are spelled otherwise; or where most that they seem to share differ
    in their labels, as when both count their ids and times from 0.
    """
    (moments, labels), (their_moments, their_labels) = _checksums(events), _checksums(others)
    if 2 * np.isin(moments ^ labels, their_moments ^ their_labels).sum() <= np.isin(moments, their_moments).sum():
        return None
    return np.isin(moments, their_moments[others.splits < before])


def _checksums(events: Events) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Of each event's entity and time, and of its labels."""
    ids = hash_array(np.array([name.removesuffix(".0") for name in events.entities], object), categorize=False)
    sums = np.r_[np.uint64(0), hash_array(events.label_ids + 1).cumsum()]
    moments = hash_array(ids.repeat(events.lengths) ^ hash_array(events.times.round(TIME_DECIMALS)))
    return moments, np.diff(sums[events.label_starts])
