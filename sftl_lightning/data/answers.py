"""Answers as further columns of the table that asked for them, or as a wide table."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sftl_lightning.data.table import TensorTable, variable_places
from sftl_lightning.stream.entries import Entries, TensorColumns, object_name
from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.names import column_key

MOST_WIDE_ANSWERS = 30_000_000


class AnswerColumns:
    """Each figure has a column or, for a wide table, one for each variable, as in `dust_mean`. NaN is no answer."""

    def __init__(self, variables: Sequence[str], figures: Sequence[str], rows: int) -> None:
        self._variables, self._cells = variables, np.full((len(variables) or 1, len(figures), rows), np.nan)
        self.names = [f"{own}_{figure}" for own in variables for figure in figures] or list(figures)

    @classmethod
    def of(
        cls, table: TensorTable, figures: Sequence[str], header: Sequence[str], rows: int, origin: str
    ) -> AnswerColumns:
        answers = cls(table.value_columns(header, origin) if table.is_wide else [], figures, rows)
        keys = set(map(column_key, answers.names))
        if taken := [name for name in header if column_key(name) in keys]:
            raise UserError(f"{origin} has a column {taken[0]!r}, which the answer would overwrite. Rename or drop it.")
        return answers

    def put(self, entries: Entries, figures: Sequence[Floats]) -> None:
        places = variable_places(entries, self._variables) if self._variables else 0
        for number, own in enumerate(figures):
            self._cells[places, number, entries.records["row"]] = own

    @property
    def cells(self) -> Floats:
        """[names, rows]"""
        return self._cells.reshape(len(self.names), -1)

    def filled(self, measured: Iterable[Entries]) -> dict[str, Floats]:
        """Each variable's values where they were measured, and elsewhere its first figure."""
        cells = self._cells[: len(self._variables), 0].copy()
        for entries in measured:
            cells[variable_places(entries, self._variables), entries.records["row"]] = entries.values
        return dict(zip(self._variables, cells, strict=True))


def widened(frames: Iterable[pd.DataFrame], count: int, columns: TensorColumns, table: TensorTable) -> pd.DataFrame:
    """The last mode's objects become columns: the means under their own names, and then the other figures."""
    if count > MOST_WIDE_ANSWERS:
        raise UserError(f"That is {count:,} answers, and a wide table takes {MOST_WIDE_ANSWERS:,}. Ask for rows.")
    *others, last = columns.modes
    wide = pd.concat(frames).pivot(index=[*others, columns.time], columns=last)
    places = {object_name(own): place for place, own in enumerate(table.value if table.is_wide else [])}
    objects = sorted(wide["mean"], key=lambda own: places.get(own, len(places)))
    order = [("mean", own) for own in objects] + [(name, own) for own in objects for name in ("std", "lower", "upper")]
    names = [own if figure == "mean" else f"{own}_{figure}" for figure, own in order]
    if len({*names, *others, columns.time}) < len(names) + len(others) + 1:
        raise UserError(f"Two of the wide table's columns would have one name. Ask for rows, or rename the {last}.")
    return wide[order].set_axis(names, axis=1).reset_index()
