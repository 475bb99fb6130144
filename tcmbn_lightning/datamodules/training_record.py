"""What a model remembers of the events that it has learned from, so that it is never scored on them unawares."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from streamkit.arrays import Flags
from streamkit.errors import UserError
from streamkit.storage.checkpoints import OWN_CLASS, arguments_of
from streamkit.tables.ids import id_key
from streamkit.tables.splits import Split
from tcmbn_lightning.data.dataset import Dataset
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.datamodules.events_data import EventsData

# In days this is a millisecond, which one time spelled in two ways does not differ by.
TIME_DECIMALS = 8


@dataclass
class TrainingRecord:
    """No id and no row: those are read again from the table, while it is still there."""

    reading: dict[str, Any]
    """The `class_path` and `init_args` of the latest table that it was trained on."""
    edition: str
    fingerprint: int
    until: float = math.inf
    """The time of that table's latest event in training or validation."""
    earlier_until: float = -math.inf
    """The same, of the other tables that it was trained on before."""
    is_final: bool = False
    """Whether it has learned from the periods held back too: all up to `until`."""
    found: Events | None = field(default=None, repr=False, compare=False)
    """That table's events, once they have been read again."""

    @classmethod
    def of(cls, data: EventsData, earlier: TrainingRecord | None) -> TrainingRecord:
        """Once the model is trained on this data."""
        until = float(data.events.times[data.events.splits != Split.TEST].max(initial=-math.inf))
        record = cls(arguments_of(data, **data.settled()), data.edition, data.events.fingerprint(), until)
        if earlier:
            same = earlier.fingerprint == record.fingerprint
            record.earlier_until = earlier.earlier_until if same else max(earlier.until, earlier.earlier_until)
        return record

    def stored(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("edition", "fingerprint", "until", "earlier_until", "is_final")}

    def to_score(self, data: EventsData, split: Split) -> Dataset:
        """Of the events to score, the learned ones become history. Where that cannot be told, they are counted."""
        events, doubtful_until = data.events, self.earlier_until
        scored, known = events.predicted(split), np.zeros(len(events.times), bool)
        if events.fingerprint() == self.fingerprint:
            known[scored] = self.is_final & (events.times[scored] <= self.until)
        elif (events.times[scored] <= self.until).any():
            self.found = self.found or self._read_again(data)
            alike = self.reading["init_args"].get("resolution") == data.reading.resolution
            if self.found and alike and (matched := _among(events, self._as_learned(self.found), split)) is not None:
                known[scored] = matched[scored]
            else:
                doubtful_until = max(doubtful_until, self.until)
        if known[scored].any() if data.schema.horizon else known[scored].all():
            raise UserError(
                f"The model was trained or chosen on {'all ' * bool(known[scored].all())}{known.sum():,} events to "
                f"score in {data.edition}, so scores on them would flatter it.\nGive a table that has other events"
                f"{', or score the best.ckpt of the same run' * self.is_final}."
            )
        doubtful = int((~known & (events.times <= doubtful_until))[scored].sum())
        events = replace(events, splits=np.where(known, np.int8(Split.TRAIN), events.splits))
        return replace(data.dataset, events=events, not_scored=int(known.sum()), maybe_learned=doubtful)

    def _as_learned(self, events: Events) -> Events:
        learned = self.is_final & (events.times <= self.until)
        return replace(events, splits=np.where(learned, np.int8(Split.TRAIN), events.splits))

    def _read_again(self, data: EventsData) -> Events | None:
        """From where the training table was; or else from the data's own place, if that holds it."""
        name, settings = self.reading["class_path"], self.reading["init_args"]
        source = resolve_name(name) if OWN_CLASS.fullmatch(name) else type(data)
        for path in (settings.get("path"), data.reading.path or data.reading.frame):
            with suppress(UserError, TypeError):
                table = source(**settings | {"path": path})
                table.use_labels_of(data.schema)
                if table.events.fingerprint() == self.fingerprint:
                    return table.events
        return None


def _among(events: Events, others: Events, before: Split) -> Flags | None:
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
    ids = hash_array(np.array([id_key(name) for name in events.entities], object), categorize=False)
    sums = np.r_[np.uint64(0), hash_array(events.label_ids + 1).cumsum()]
    moments = hash_array(ids.repeat(events.lengths) ^ hash_array(events.times.round(TIME_DECIMALS)))
    return moments, np.diff(sums[events.label_starts])
