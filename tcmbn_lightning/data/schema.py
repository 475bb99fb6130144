"""What a model and its batches agree on."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from streamkit.arrays import Floats32

ROLES = {"entity": "of_entities", "event": "of_events", "label": "of_labels"}
AMOUNT = "event", "the amount"
MAX_EXACT_LABELS = 10_000
RAREST, SAMPLED_WIDTH, SCORED_LABELS = 1e-4, 256, 500


@dataclass(frozen=True)
class Clock:
    """What is known of the time that all entities share."""

    tick: float
    """All times are whole ticks apart, unless this is 0."""
    start: float
    end: float
    """Just after the last moment that may be learned from."""
    span: float = 0
    """What "lately" means for the labels' shares: the horizon, or a twelfth of the training period."""
    events: int = 0
    """That had one before them, when the model was first trained."""
    longest_gap: float = 0
    """Ended or open, in training. The data cannot speak for a longer one."""
    entities: float = 0
    counts: bytes | None = None
    """So many entities had these `label_counts` at the end."""


@dataclass(frozen=True)
class Vocabulary:
    """The terms that a model reads. A category has one slot, and a number or an age one for each of its knots."""

    terms: list[tuple[str, str, str]] = field(default_factory=list)
    """Each a `Term`."""
    knots: list[list[float]] = field(default_factory=list)
    """A value is shared between the two nearest. A category has just one."""

    @property
    def slots(self) -> int:
        return sum(map(len, self.knots))

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(feature for feature, _, _ in self.terms))

    def of_features(self, features: list[str]) -> Vocabulary:
        kept = [term[0] in features for term in self.terms]
        return Vocabulary(list(compress(self.terms, kept)), list(compress(self.knots, kept)))

    @property
    def slot_features(self) -> list[int]:
        """Which of the features each slot belongs to."""
        numbers = {feature: number for number, feature in enumerate(self.features)}
        return [numbers[term[0]] for term, knots in zip(self.terms, self.knots, strict=True) for _ in knots]


@dataclass(frozen=True)
class Inputs:
    """What a model reads beside times and labels."""

    of_events: Vocabulary
    of_entities: Vocabulary
    of_labels: Vocabulary
    label_slots: bytes | None
    """[labels, any, 2] in float32: slots and their weights. A date's depend on the moment, and are not among them."""
    label_dates: dict[str, list[float]]
    amounts: list[float]
    """Each label's mean in training, which is NaN where it came without any. Empty without an amount."""
    targets: list[str]
    """The user's. With any, other labels come between the events."""
    columns: list[str]
    """Those that any later table must have, as in `entity.born`."""
    hidden: tuple[str, str] | None = None
    """The role and name of one feature that is taken as a gap throughout, to see what it adds."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Inputs:
        return cls(**{name: Vocabulary(**own) if name in ROLES.values() else own for name, own in fields.items()})  # type: ignore[arg-type]

    def slots_of(self, labels: int) -> Floats32:
        return np.frombuffer(self.label_slots or bytes(8 * labels), np.float32).reshape(labels, -1, 2)

    def named(self) -> list[tuple[str, str]]:
        """Each feature's role and name."""
        features = [(role, name) for role, own in ROLES.items() for name in getattr(self, own).features]
        return features + [AMOUNT] * bool(self.amounts)


@dataclass(frozen=True)
class Schema:
    """Label m is called `labels[m]` and belongs to `groups[m]`, if to any. Times are in `time_unit`."""

    labels: list[str]
    groups: list[str | None]
    q: dict[str, int]
    """For each group that constrains the loss, how many of its labels an event holds."""
    time_unit: str
    median_gap: float
    """From one event to the next, in the whole table. Another table's shows whether its times have another unit."""
    rates: list[float] = field(default_factory=list)
    """The share of training events that hold each label."""
    training_gap: float = 1.0
    """The median gap in training, which features measure time in."""
    features: tuple[str, ...] = ("sequences",)
    """Those of `Batch` that the loader makes."""
    clock: Clock | None = None
    horizon: float = 0
    """The length of the span whose labels are predicted, or 0 for the next event's. `rates` are then of such spans."""
    names: list[str | None] = field(default_factory=list)
    """What people read for each label, if any has that."""
    inputs: Inputs | None = None
    core: int = 0
    """Of a large catalogue, whose commonest labels come first, so many are always scored exactly. Otherwise 0."""
    owned: int = 0
    """So many of its labels have weights of their own, and the others share one row of them."""
    first_labels: int = 0
    """How many it had when its model was first built, if more have come since."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Schema:
        """From what `asdict` gave."""
        clock, inputs = fields.get("clock"), fields.get("inputs")
        return replace(
            cls(**fields),
            features=tuple(fields.get("features", cls.features)),
            clock=clock and Clock(**clock),
            inputs=inputs and Inputs.of(inputs),
        )

    @property
    def width(self) -> int:
        """About how many numbers a batch has for an example."""
        return (SAMPLED_WIDTH if self.core else len(self.labels)) + (
            self.inputs.of_events.slots // 4 if self.inputs else 0
        )

    @property
    def weight_rows(self) -> int:
        return self.owned + 1 if self.core else len(self.labels)

    @property
    def scored(self) -> int:
        """So many of the first labels get an AUC and an F1."""
        return min(self.owned, SCORED_LABELS) if self.core else len(self.labels)

    @property
    def rarest(self) -> float:
        """No label's rate is taken as less. Summed over a large catalogue, it must stay well below one label."""
        return min(RAREST, 0.1 / len(self.labels)) if self.core else RAREST

    @cached_property
    def shown(self) -> list[str]:
        """Each label as people read it. Those that share a name have their own in brackets."""
        names = [name or label for name, label in zip(self.names or self.labels, self.labels, strict=True)]
        counts = Counter(names)
        return [
            name if counts[name] == 1 or name == own else f"{name} [{own}]"
            for name, own in zip(names, self.labels, strict=True)
        ]

    def derived[Found](self, key: Hashable, make: Callable[[], Found]) -> Found:
        """Made once, for what follows from the schema alone and would slow each small prediction."""
        found = vars(self).setdefault("_derived", {})
        return found[key] if key in found else found.setdefault(key, make())

    def members(self, group: str) -> list[int]:
        return [label for label, name in enumerate(self.groups) if name == group]

    @property
    def group_names(self) -> list[str]:
        return sorted(set(filter(None, self.groups)))
