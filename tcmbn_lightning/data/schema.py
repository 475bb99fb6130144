"""What a model and its batches agree on."""

from dataclasses import dataclass, field, replace
from typing import Any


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

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Schema:
        """From what `asdict` gave."""
        return replace(cls(**fields), clock=Clock(**clock) if (clock := fields.get("clock")) else None)

    def members(self, group: str) -> list[int]:
        return [label for label, name in enumerate(self.groups) if name == group]

    @property
    def group_names(self) -> list[str]:
        return sorted(set(filter(None, self.groups)))
