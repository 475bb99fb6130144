"""A row from a wrong clock would move the stream past all the rows that are still to come."""

from collections.abc import Iterable

import numpy as np

from sftl_lightning.stream.decomposition import Decomposition, Pace
from sftl_lightning.stream.entries import Entries
from streamkit.errors import UserError
from streamkit.tables.moments import shown_moment, shown_span
from streamkit.tables.splits import Split
from streamkit.tables.times import DAYS

LEAST_STEPS, LEAST_DAYS = 100, 30
# A first table may hold a long pause, if more than this share of its rows follow it.
FEW = 0.05


def refuse_leap(state: Decomposition | None, chunks: Iterable[Entries], entries: int, override: str) -> None:
    """Of so many entries: a gap that is longer than all of the stream before it, and than any ordinary pause."""
    (began, step), latest, passed = state.pace if state else (np.inf, 0.0), state.latest.time if state else np.inf, 0
    for chunk in (own.of_split(Split.TRAIN) for own in chunks):
        if len(chunk) and not step:
            began, step = Pace.of(chunk)
        before = np.maximum.accumulate(np.r_[latest if np.isfinite(latest) else chunk.times[:1], chunk.times])
        longest = np.maximum(before[:-1] - began, max(LEAST_STEPS * step, LEAST_DAYS * (chunk.time_unit == DAYS)))
        for entry in np.flatnonzero(np.diff(before) > longest):
            if state or entries - passed - entry <= max(FEW * entries, 1):
                (time, last), unit = before[[entry + 1, entry]], chunk.time_unit
                raise UserError(
                    f"{chunk.name_row(int(entry))}: its time, {shown_moment(time, unit)}, is "
                    f"{shown_span(time - last, unit)} after the one before, {shown_moment(last, unit)}. That is longer "
                    "than the stream has run.\n"
                    f"If a clock was wrong, correct or drop that row. If the pause is real, give {override}."
                )
        latest, passed = before[-1] if len(before) else latest, passed + len(chunk)
