"""Anyone's own table, whatever its columns are called, as the plain events table."""

from dataclasses import dataclass
from pathlib import Path

from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.frames import Frame
from streamkit.tables.layout import NO_LABEL
from streamkit.tables.names import column_key, listed, quoted
from streamkit.tables.read import read_table
from streamkit.tables.time_parts import parse_time, time_name
from tcmbn_lightning.sources.attributes import RowColumns
from tcmbn_lightning.sources.label_lists import read_lists
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance
from tcmbn_lightning.sources.source import Reading

NAME_THE_COLUMNS = "Name the table's own columns with --data.entity COL --data.time COL --data.labels '[COL, ...]'."


@dataclass(frozen=True)
class EventColumns:
    entity: str
    time: list[str]
    labels: list[str]
    split: str | None
    """A column that must be there. Without one, a column called `split` is read if there is one."""

    def __post_init__(self) -> None:
        keys = [column_key(name) for name in self.required]
        if twice := next((name for name in self.required if keys.count(column_key(name)) > 1), None):
            raise UserError(
                f"The column {twice!r} is named twice. The entity, time, labels and split each need their own."
            )

    @property
    def required(self) -> list[str]:
        return [self.entity, *self.time, *self.labels, *filter(None, [self.split])]

    @property
    def optional(self) -> list[str]:
        # In a table of someone's own design, `group` may be the entity's.
        names = ["split"] * (not self.split) + ["group"] * (list(map(column_key, self.labels)) == ["label"])
        return [name for name in names if name not in map(column_key, self.required)]


def read_any_table(
    db: DuckDBPyConnection, source: list[Path] | Frame, provenance: Provenance, reading: Reading, fix: str
) -> PlainTable:
    """One label column gives its values as names. Several give a group each, and names of the form COLUMN=VALUE."""
    columns = EventColumns(reading.entity, listed(reading.time), reading.labels or ["label"], reading.split_column)
    separator = reading.label_separator
    ids = [columns.entity, *columns.labels] if isinstance(source, list) and len(source) > 1 else []
    fix += "\n--data.split_by takes entity, time, test or a column." if columns.split else ""
    required, name = [*columns.required, *reading.event_columns], filter(None, [reading.label_name])
    optional, layout = [*columns.optional, *name], reading.layout
    table = read_table(db, source, required, optional, columns.labels, ids, fix, True, layout, reading.measured)
    further = RowColumns(db, table, reading, provenance)
    timed, unit = parse_time(db, table, columns.time, reading.time_format)
    provenance.notes += table.notes
    roles = {"entity": columns.entity, "time": time_name(columns.time), "split": columns.split}
    roles |= {name: name for name in columns.optional}
    cells = {role: f"rows.{quoted(name)}" for role, name in roles.items() if name} | further.cells
    joins, groups = "", dict[str, str]()
    for number, column in enumerate(columns.labels):
        prefix, role = (f"{column}=", f"label{number}") if len(columns.labels) > 1 else ("", "label")
        own = separator.get(column) if isinstance(separator, dict) else separator
        lists = read_lists(db, table, column, own, prefix, provenance)
        cell = f"rows.{quoted(column)}"
        named = f"{ConstantExpression(prefix)} || if({cell} NOT IN ({NO_LABEL}), {cell}, NULL)"
        cells[role] = f"{lists}.names" if lists else named if prefix else cell
        joins += f" LEFT JOIN {lists} ON {cell} = {lists}.cell" if lists else ""
        groups |= {role: column} if prefix else {}
    selected = ", ".join(f"{cell} AS {quoted(role)}" for role, cell in cells.items())
    plain = PlainTable(f"SELECT {selected} FROM {timed} AS rows {joins}", unit, provenance, groups)
    return further.added_to(plain, timed, cells["time"], None if joins else cells.get("label"))
