"""What a reader is told, and what a named data set adds to the readers of any table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError, require
from streamkit.storage.files import data_folder
from streamkit.tables.frames import Frame
from streamkit.tables.kinds import Kind
from streamkit.tables.layout import Layout
from streamkit.tables.names import column_names, listed
from streamkit.tables.where import Where
from tcmbn_lightning.sources.plain_table import PlainTable
from tcmbn_lightning.sources.simulator import Shape

SPLIT_RULES = ("auto", "entity", "time", "test")


@dataclass(frozen=True)
class Reading:
    """The settings of `EventsData` that decide which events there are, and their splits."""

    path: str | None
    entity: str
    time: str | list[str]
    labels: list[str] | None
    label_separator: str | dict[str, str] | None
    time_format: str | None
    resolution: float | str | None
    split_by: str | None
    split_seed: int
    max_entities: int | None
    horizon: float | str | None
    as_of: float | str | None
    shared_clock: bool | None
    where: str | None
    amount: str | None
    features: list[str] | None
    entity_table: str | Frame | None = field(repr=False)
    entity_features: list[str] | None
    until: str | None
    label_table: str | Frame | None = field(repr=False)
    label_features: list[str] | None
    label_name: str | None
    targets: list[str] | None
    kinds: dict[str, str] | None
    attributes: bool
    layout: Layout
    frame: Frame | None = field(default=None, repr=False)
    """In place of a path."""

    def checked(self) -> Reading:
        """A label table of "" is one that only a checkpoint still knows."""
        if self.where:
            Where(self.where)
        for name, kind in (self.kinds or {}).items():
            require(kind in Kind.__args__, f"--data.kinds for {name!r}", kind, "number, category or date")  # type: ignore[attr-defined]
        if self.entity_table is not None and not (self.entity_features or self.until):
            raise UserError("Name the entity_table's columns to use, as --data.entity_features or --data.until.")
        if isinstance(self.label_table, str) and not self.label_table:
            return replace(self, label_table=None, label_features=[], label_name="")
        if self.label_table is not None and not (self.label_features or self.label_name):
            raise UserError("Name the label_table's columns to use, as --data.label_features or --data.label_name.")
        return self

    def with_own(self, kinds: Mapping[str, str] | None = None, **own: Any) -> Reading:
        """With what a data set brings, for the settings that the user has left open."""
        own = {name: value for name, value in own.items() if self.attributes and getattr(self, name) is None}
        return replace(self, **own, kinds={**(kinds or {}), **(self.kinds or {})})

    @property
    def measured(self) -> list[str]:
        return list(
            filter(
                None, [self.amount, *(self.features or []), *(self.entity_features or []), *(self.label_features or [])]
            )
        )

    @property
    def event_columns(self) -> list[str]:
        """Those that the events' own table must have beside who, when and what."""
        of_labels = [] if self.label_table is not None else [*(self.label_features or []), self.label_name]
        filtered = Where(self.where).columns if self.where else []
        return list(filter(None, [self.amount, *(self.features or []), *of_labels, *filtered]))

    @property
    def names_inputs(self) -> bool:
        return any((self.amount, self.features, self.entity_features, self.label_features, self.targets))

    @property
    def tables(self) -> list[str | Frame]:
        return [table for table in (self.entity_table, self.label_table) if table is not None]

    @property
    def is_given(self) -> bool:
        return self.frame is not None or bool(self.path)

    @property
    def is_from_a_moment(self) -> bool:
        """Then the times are on one clock, and are cut by it."""
        return self.horizon is not None or self.as_of is not None

    @property
    def reads_splits(self) -> bool:
        return self.split_by not in SPLIT_RULES[1:] and not self.is_from_a_moment

    @property
    def split_column(self) -> str | None:
        return None if self.split_by in SPLIT_RULES else self.split_by


class Source(NamedTuple):
    """A named data set."""

    name: str
    """Of its folder under $TCMBN_DATA."""
    files: str
    """What that folder holds, for messages."""
    read: Callable[[DuckDBPyConnection, list[Path], Reading], PlainTable | None]
    """Its own files, or None where these are not they."""
    stand_in: Shape | Callable[[DuckDBPyConnection], PlainTable] | str
    """Without its folder: a shape to simulate, its own generator, or the package whose `data` folder holds it."""
    takes_labels: bool = False
    """Whether `labels` may name columns of its own files."""
    variant: str = ""
    """Which of the sets in its folder, where there are several."""

    def default_path(self) -> Path | None:
        if (folder := data_folder() / self.name).is_dir():
            return folder
        return Path(str(resources.files(self.stand_in) / "data")) if isinstance(self.stand_in, str) else None


def named_columns(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The entity's, the time's first and the labels', by an `EventsData`'s settings. A checkpoint may lack some."""
    labels = column_names(settings.get("labels") or "label")
    return settings.get("entity", "entity"), listed(settings.get("time", "time"))[0], *labels
