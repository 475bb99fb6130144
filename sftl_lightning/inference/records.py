"""What the filter keeps, as arrays with a row for each object or step. Rows past those in use are spare room."""

from typing import NamedTuple

import numpy as np

from streamkit.arrays import Floats, Indices


class Objects(NamedTuple):
    modes: Indices
    prior_means: Floats
    states: Floats
    times: Floats
    """When each state was last corrected, or -inf."""
    steps: Indices
    """How often."""
    latest: Indices
    """Its last step in the history."""
    slots: Indices
    """Where the filter last gave it a slot. Any value will do."""


class History(NamedTuple):
    """Every correction, each linked to its object's previous one. With no rows, nothing is kept."""

    times: Floats
    corrections: Floats
    previous: Indices


COPIED = 0.4


def with_room[Rows: NamedTuple](rows: Rows, used: int, more: int, most: int | None = None) -> Rows:
    """The same record, or a copy with room for `more` rows after those in use.

    Args:
        most: rows that fit in memory. No more than `COPIED` of them are ever copied, so both copies fit too.
    """
    if used + more <= len(rows[0]):
        return rows
    size = 2 * used + more
    if most and size > (copied := int(COPIED * most)):
        size = copied if used + more <= copied else max(used + more, most)
    # Zeros take no memory until they are written.
    larger = rows._make(np.zeros((size, *column.shape[1:]), column.dtype) for column in rows)
    for new, old in zip(larger, rows, strict=True):
        new[:used] = old[:used]
    return larger


def appended[Rows: NamedTuple](rows: Rows, used: int, added: Rows) -> Rows:
    """`with_room`, and `added` written after the rows in use."""
    rows = with_room(rows, used, len(added[0]))
    for column, new in zip(rows, added, strict=True):
        column[used : used + len(new)] = new
    return rows


def like[Rows: NamedTuple](empty: Rows, rows: Rows) -> Rows:
    """`rows` with the types of `empty`. Its columns must have the same shapes too, and one length."""
    shapes = [(len(rows[0]), *column.shape[1:]) for column in empty]
    if [column.shape for column in rows] != shapes:
        raise ValueError(f"{type(rows).__name__} must have the shapes {shapes}.")
    return rows._make(np.ascontiguousarray(column, model.dtype) for column, model in zip(rows, empty, strict=True))


def largest_timestamp(times: Floats) -> int:
    """How many of these sorted times are equal, at most."""
    return int(np.diff(np.flatnonzero(np.diff(times, prepend=-np.inf, append=np.inf))).max(initial=0))


def check_range(indices: Indices, count: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"An index is not from 0 to {count - 1}.")
