"""The plain events table, which every source becomes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

# What exports write in an empty cell, as SQL. NA, N/A and None may be real labels.
NO_LABEL = r"'NULL', 'null', 'NaN', 'nan', '#N/A', '<NA>', '\N'"


@dataclass
class Provenance:
    """What the console says of the data."""

    edition: str
    origin: str
    """The file or folder, for messages."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Counts by reason, worded to follow the number."""
    notes: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)
    """What this source gives the settings that the user has left open."""

    def setting(self, name: str, given: Any) -> Any:
        return self.defaults.get(name) if given is None else given


@dataclass
class PlainTable:
    """`query` gives a numeric `time`, and as text an `entity`, a `label`, and optionally a `group` and a `split`.

    Any cell may be NULL, and a label may be a list of labels.
    """

    query: str
    time_unit: str
    provenance: Provenance
    groups: dict[str, str] = field(default_factory=dict)
    """Where a row has a label of each of several groups: the columns that stand for `label`, and their groups."""
