"""The plain events table, which every source becomes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from streamkit.tables.kinds import Kind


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
    gaps: list[str] = field(default_factory=list)
    """What the tables of entities and labels lack."""
    kinds: dict[str, Kind] = field(default_factory=dict)
    """Of the columns that were read as features, as in `entity.born`."""
    spellings: dict[str, str] = field(default_factory=dict)

    def setting(self, name: str, given: Any) -> Any:
        return self.defaults.get(name) if given is None else given


@dataclass
class Attributes:
    """What is known of each entity, or of each label. Both are indexed by the id, though not by the same ones."""

    origin: str
    features: pd.DataFrame
    """Numbers and dates as floats, and categories as text."""
    kinds: dict[str, Kind]
    special: pd.Series | None = None
    """An entity's end, or a label's name."""
    is_catalogue: bool = False
    """Whether a label that is listed counts though it has no row."""


@dataclass
class PlainTable:
    """`query` gives a numeric `time`, and as text an `entity`, a `label`, and optionally a `group` and a `split`.

    Any cell may be NULL, and a label may be a list of labels. It may also give an `amount`, a `measured` value of
    the label, and the `features` as `feature0` and so on.
    """

    query: str
    time_unit: str
    provenance: Provenance
    groups: dict[str, str] = field(default_factory=dict)
    """Where a row has a label of each of several groups: the columns that stand for `label`, and their groups."""
    features: dict[str, Kind] = field(default_factory=dict)
    of_entities: Attributes | None = None
    of_labels: Attributes | None = None
    amount_of: str | None = None
    """The one column of `groups` that the amount speaks of, if not all."""
    is_users_own: bool = False
    """Whether the settings that name further columns have been applied."""
