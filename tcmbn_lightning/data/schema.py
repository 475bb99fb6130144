"""What a model must remember of its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schema:
    """Label m is called `labels[m]` and belongs to `groups[m]`, if to any.

    `q` gives, for each group that constrains the loss, how many of its labels an event holds. The model sees times
    in `time_unit`, counted from each sequence's first event; `median_gap` is the usual time from one event to the next.
    """

    labels: list[str]
    groups: list[str | None]
    q: dict[str, int]
    time_unit: str
    median_gap: float

    def members(self, group: str) -> list[int]:
        return [label for label, name in enumerate(self.groups) if name == group]

    @property
    def group_names(self) -> list[str]:
        return sorted(set(filter(None, self.groups)))
