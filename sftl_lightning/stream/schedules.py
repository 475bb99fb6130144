"""Every series at regular times: ahead of the stream, or over its past."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sftl_lightning.inference.observation import ANSWER_COLUMNS
from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.stream.entries import Entries
from sftl_lightning.stream.factors import QUERIES_AT_ONCE
from sftl_lightning.stream.series import MOST_SERIES
from streamkit.arrays import Floats, Indices, offsets_of
from streamkit.errors import UserError
from streamkit.tables.moments import MONTH, on_tick, plain_span, read_span, shown_span, slack
from streamkit.tables.times import DAYS, SECONDS_A_DAY, shown_times

MOST_ROWS = 100_000_000
CLOCK_STEPS = np.array([1, 2, 5, 10, 15, 20, 30])
ROUND_STEPS = np.r_[np.r_[CLOCK_STEPS, 60 * CLOCK_STEPS] / SECONDS_A_DAY, np.array([1, 2, 3, 4, 6, 8, 12]) / 24]
ROUND_STEPS = np.r_[ROUND_STEPS, 1, 7, 14, MONTH * np.array([1, 3, 6, 12])]
JITTER = 0.04


class Schedule(NamedTuple):
    """For each series, so many times a step apart, the first of them so many steps from an anchor."""

    numbers: Indices
    anchors: Floats
    steps: Floats
    firsts: Indices
    counts: Indices

    def batches(self, state: Decomposition) -> Iterator[Entries]:
        offsets = offsets_of(self.counts)
        for start in range(0, offsets[-1], QUERIES_AT_ONCE):
            rows = np.arange(start, min(start + QUERIES_AT_ONCE, offsets[-1]))
            own = offsets.searchsorted(rows, "right") - 1
            times = self.anchors[own] + (self.firsts[own] + rows - offsets[own]) * self.steps[own]
            if state.time_unit == DAYS:
                times = np.round(times * SECONDS_A_DAY, 5) / SECONDS_A_DAY
                for place in np.unique(own[self.steps[own] % MONTH == 0]):
                    part = slice(*own.searchsorted([place, place + 1]))
                    times[part] = on_tick(times[part], self.anchors.item(place), self.steps.item(place))
            yield state.series.queries(self.numbers[own], times, state.time_unit)


def schedule(state: Decomposition, horizon: Any, grid: Any, flag: str = "") -> Schedule:
    """With a horizon, that far ahead, at the grid's step or each series' own. Otherwise the past, on the grid."""
    numbers, now, unit = all_series(state), state.latest.time, state.time_unit
    first = first_time(state)
    if taken := {*state.columns.names(with_value=False)} & {*ANSWER_COLUMNS}:
        raise UserError(f"The table has a column {taken.pop()!r}, as the answers will. Rename it, and fit again.")
    if grid is None:
        anchors, steps = state.series.rows.lasts[numbers], usual_steps(state, numbers)
    else:
        step = read_span(plain_span(grid), unit, f"{flag}grid")
        anchor = np.floor(first) if unit == DAYS and step < 1 else first
        anchors, steps = np.full(len(numbers), anchor), np.full(len(numbers), step)
    # Some series' readings of one round may come a moment after the others'.
    slacks = np.array([slack(step) if unit == DAYS else step / 1000 for step in steps.tolist()])
    if horizon is not None:
        start, stop = now + slacks, now + read_span(plain_span(horizon), unit, f"{flag}horizon") + slacks
    elif state.settings.keep_history:
        start, stop = first - slacks, now + slacks
    else:
        raise UserError(f"Without a history the stream keeps no past to lay a grid over. Ask for a {flag}horizon.")
    firsts, stops = (np.floor((edge - anchors) / steps) + 1 for edge in (start, stop))
    if not (rows := (stops - firsts).sum()):
        raise UserError(
            f"The {flag}horizon is shorter than the step, {shown_span(steps.min(), unit)}. Give a longer one."
        )
    if rows > MOST_ROWS:
        raise UserError(f"That would be {rows:,.0f} rows, and the limit is {MOST_ROWS:,}. Give a longer {flag}grid.")
    return Schedule(numbers, anchors, steps, firsts.astype(np.int64), (stops - firsts).astype(np.int64))


def answer_frames(state: Decomposition, asked: Schedule) -> Iterator[pd.DataFrame]:
    for queries in asked.batches(state):
        columns = queries.cells()
        columns[state.columns.time] = shown_times(queries.times, state.time_unit)
        yield pd.DataFrame(columns | dict(zip(ANSWER_COLUMNS, state.predict(queries), strict=True)))


def first_time(state: Decomposition) -> float:
    """Without a few rows from a wrong clock, long before all the others."""
    first, began = float(state.series.rows.firsts[state.series.learned].min()), state.pace.began
    return began if began - first > state.latest.time - began else first


def all_series(state: Decomposition) -> Indices:
    """Sorted by their objects' names."""
    series = state.series
    if series.is_full:
        raise UserError(f"The stream has over {MOST_SERIES:,} series, too many to list. Ask with a table of queries.")
    if not len(numbers := series.learned):
        raise UserError(
            "This stream was saved before streams listed their series. Let it learn more rows, or ask with a table of "
            "queries."
        )
    return numbers[np.lexsort(list(series.names(numbers).values())[::-1])]


def usual_steps(state: Decomposition, numbers: Indices) -> Floats:
    """A series with a single value gets the stream's."""
    return round_steps(np.nan_to_num(state.series.steps(numbers), nan=state.pace.step), state.time_unit)


def round_steps(steps: Floats, unit: str) -> Floats:
    """Without a logger's jitter."""
    digits = 10 ** (4 - np.floor(np.log10(steps)))
    if unit != DAYS:
        return np.round(steps * digits) / digits
    nearest = ROUND_STEPS[np.abs(np.log(steps[:, None] / ROUND_STEPS)).argmin(axis=1)]
    seconds = np.round(steps * SECONDS_A_DAY, 3)
    others = np.where(seconds >= 10, np.round(seconds), np.maximum(seconds, 0.001)) / SECONDS_A_DAY
    return np.where(np.abs(steps / nearest - 1) < JITTER, nearest, others)
