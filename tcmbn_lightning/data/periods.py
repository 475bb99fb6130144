"""The periods that train, validate and test, where the user gives a horizon or an as-of moment."""

from typing import Any, NamedTuple

import numpy as np

from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.moments import (
    edge,
    just_after,
    next_tick,
    on_tick,
    shown_moment,
    shown_range,
    slack,
    tick_of,
    usual_silence,
)
from streamkit.tables.splits import Split
from streamkit.tables.times import read_time
from tcmbn_lightning.data.schema import Clock
from tcmbn_lightning.sources.resolution import period_start
from tcmbn_lightning.sources.source import Reading

# Training looks from at most so many moments, eight for each horizon that it reaches back over.
MOST_MOMENTS, MOMENTS_IN_HORIZON, MOST_HORIZONS = 64, 8, 24


class Periods(NamedTuple):
    """Where each ends. Training's starts with the table, and each other's where the one before it ends."""

    train: float
    val: float
    test: float

    def moments(self, split: Split, first: float, horizon: float, tick: float) -> Floats:
        """Those from which a whole horizon lies in the split's period, with some history before it."""
        start, end = (first, *self)[split : split + 2]
        if split != Split.TRAIN:
            return np.array([start] if first < start and edge(start + horizon, tick) <= end else [])
        last = end - horizon
        length = min(MOST_HORIZONS * horizon, last - first - min(horizon, (last - first) / 2))
        if edge(last, tick) <= first:
            return np.empty(0)
        # Half of them lie in the latest quarter, which is the most like today.
        count = min(MOST_MOMENTS, 1 + int(length / horizon * MOMENTS_IN_HORIZON))
        moments = last - length * np.linspace(0, 1, count) ** 2
        moments = np.sort(on_tick(moments, first, tick, np.floor))
        return moments[edge(moments, tick) > first]


def read_as_of(name: str, as_of: Any, unit: str, reading: Reading) -> float | None:
    if as_of is None:
        return None
    return period_start(read_time(name, as_of, unit, reading.time_format), reading.resolution, unit)


def clock_of(times: Floats, as_of: float | None, unit: str, origin: str) -> Clock:
    """It ends at the moment before which all is learned, and has the tick of the times before that."""
    if as_of is None:
        return Clock(tick := tick_of(times, unit), float(times.min()), just_after(times.max(), tick))
    if len(earlier := times[times < as_of]):
        end = next_tick(as_of, earlier[0], tick := tick_of(earlier, unit))
        if ((times >= as_of) != (times >= edge(end, tick))).any():
            end, tick = as_of, 0
        if end <= end_of(times, tick):
            return Clock(tick, float(times.min()), end)
    raise UserError(
        f"--data.as_of {shown_moment(as_of, unit)} lies outside {origin}, which runs {shown_range(times, unit)}."
    )


def end_of(times: Floats, tick: float) -> float:
    """The latest moment up to which the table can be taken as whole."""
    return just_after(times.max(), max(tick, usual_silence(times))) + slack(tick)


def horizon_periods(times: Floats, end: float, is_given: bool, horizon: float, tick: float) -> Periods:
    """A horizon tests, from the as-of moment if that is given and else up to the end; the one before it validates."""
    test_start = end if is_given else float(on_tick(end - horizon, times[0], tick, np.floor))
    val_start = float(on_tick(test_start - horizon, times[0], tick, np.floor))
    return Periods(val_start, test_start, max(end, end_of(times, tick)))
