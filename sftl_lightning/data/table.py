"""How a user's table holds a tensor: with a row for each entry or, if it is wide, a column for each variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from sftl_lightning.stream.entries import Entries, TensorColumns, object_name
from streamkit.arrays import Indices
from streamkit.errors import UserError, require
from streamkit.tables.layout import Layout
from streamkit.tables.names import column_key, column_names, listed, matching, one_or_list

VARIABLE = "variable"


class LoggerLayout(Layout):
    has_units = True


@dataclass(frozen=True)
class TensorTable:
    modes: list[str]
    """Its own columns, so without a wide table's `variable`."""
    time: str | list[str]
    value: str | list[str]
    time_format: str | None
    layout: Layout

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> TensorTable:
        time, value = one_or_list(settings["time"]), one_or_list(settings["value"])
        require(bool(time and value), "--data.time and --data.value", (time, value), "columns")
        value, modes = [value] if value == "*" else value, column_names(settings["modes"] or [])
        modes = [own for own in modes if isinstance(value, str) or column_key(own) != VARIABLE]
        return cls(modes, time, value, settings["time_format"], LoggerLayout.of(settings))

    def settings(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if name != "layout"} | self.layout.settings()

    @property
    def is_wide(self) -> bool:
        return isinstance(self.value, list)

    @property
    def columns(self) -> TensorColumns:
        """Those of its entries, and so of forecasts."""
        time = "time" if len(own := listed(self.time)) > 1 else own[0]
        value = self.value if isinstance(self.value, str) else "value"
        return TensorColumns([*self.modes, *[VARIABLE] * self.is_wide], time, value)

    @property
    def keys(self) -> list[str]:
        """The columns that say what a row is of, and when."""
        return [*self.modes, *listed(self.time)]

    @property
    def has_patterns(self) -> bool:
        return self.is_wide and any("*" in own for own in self.value)

    def value_columns(self, header: Sequence[str], origin: str) -> list[str]:
        """With the header's columns in place of each pattern. Names beside a pattern only give their spelling."""
        taken = {*map(column_key, self.keys), "split", ""}
        if not self.is_wide:
            return listed(self.value)
        others = [own.strip() for own in header if column_key(own) not in taken and not own.startswith("__index_level")]
        found = [matching(own, others) if "*" in own else [own] for own in self.value]
        if not all(found):
            raise UserError(f"{origin} has no column like {self.value[found.index([])]!r} in --data.value.")
        spelled, present = dict[str, str](), set(map(column_key, others))
        for name in chain(*found):
            spelled.setdefault(column_key(name), name)
        names = [name for key, name in spelled.items() if key in present or not self.has_patterns]
        if twice := [own for own in names if column_key(own) in taken]:
            raise UserError(f"The column {twice[0]!r} cannot be a value, and also a mode, the time or the split.")
        return names

    def knowing(self, variables: Sequence[str]) -> TensorTable:
        """So that a pattern gives a later file's columns these spellings."""
        if not self.has_patterns:
            return self
        names, patterns = ([own for own in self.value if ("*" in own) == kind] for kind in (False, True))
        return replace(
            self, value=list(dict.fromkeys([*names, *(own for own in variables if "*" not in own), *patterns]))
        )

    def for_queries(self, header: Sequence[str], known: Sequence[str]) -> TensorTable:
        """A wide table's queries ask for all its variables, unless they name one. They may have one column `time`."""
        keys, table = set(map(column_key, header)), self
        if not keys >= set(map(column_key, listed(self.time))) and "time" in keys and len(listed(self.time)) > 1:
            table = replace(table, time="time", time_format=None)
        if not self.is_wide:
            return table
        if VARIABLE in keys:
            return replace(table, modes=[*self.modes, VARIABLE], value="value")
        places = {column_key(name): place for place, name in enumerate(header)}
        in_order = sorted(known, key=lambda own: places.get(column_key(own), len(places)))
        return replace(table, value=self.value_columns(in_order, "The stream"))

    def measured_in(self, header: Sequence[str]) -> TensorTable | None:
        """With those of a wide table's variables that a table of queries has too, if any."""
        keys = set(map(column_key, header))
        present = [own for own in self.value if column_key(own) in keys] if self.is_wide else []
        return replace(self, value=present) if present else None


def variable_places(entries: Entries, variables: Sequence[str]) -> Indices:
    """Each entry's place among a wide table's columns."""
    numbers = {object_name(name): number for number, name in enumerate(variables)}
    places = np.array([numbers[name] for name in entries.names[VARIABLE]], np.int64)
    return places[entries.records["codes"][:, list(entries.names).index(VARIABLE)]]
