"""What a model and its batches agree on."""

from dataclasses import dataclass, field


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

    def members(self, group: str) -> list[int]:
        return [label for label, name in enumerate(self.groups) if name == group]

    @property
    def group_names(self) -> list[str]:
        return sorted(set(filter(None, self.groups)))
