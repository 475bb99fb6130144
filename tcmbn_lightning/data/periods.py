"""The periods that train, validate and test, where the user gives a horizon or an as-of moment."""

import math
from typing import NamedTuple

import numpy as np

from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.splits import Split
from streamkit.tables.times import read_time
from tcmbn_lightning.data.moments import edge, just_after, on_tick, shown_range, tick_of, usual_silence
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
        moments = np.sort(-on_tick(-moments, -first, tick))
        return moments[edge(moments, tick) > first]


def read_as_of(times: Floats, unit: str, origin: str, reading: Reading) -> tuple[float, float]:
    """The moment before which all is learned, and the tick of the times before it."""
    as_of = math.inf if reading.as_of is None else read_time("--data.as_of", reading.as_of, unit, reading.time_format)
    if len(earlier := times[times < as_of]):
        tick = tick_of(earlier, unit)
        if reading.as_of is None:
            return just_after(times.max(), tick), tick
        if (as_of := float(on_tick(as_of, earlier[0], tick))) <= end_of(times, tick):
            return as_of, tick
    raise UserError(f"--data.as_of {reading.as_of} lies outside {origin}, which runs {shown_range(times, unit)}.")


def end_of(times: Floats, tick: float) -> float:
    """The latest moment up to which the table can be taken as whole."""
    return just_after(times.max(), max(tick, usual_silence(times))) + tick / 1000


def horizon_periods(times: Floats, end: float, is_given: bool, horizon: float, tick: float) -> Periods:
    """A horizon tests, from the as-of moment if that is given and else up to the end; the one before it validates."""
    whole_ticks = on_tick(horizon, 0, tick)
    test_start = end if is_given else end - whole_ticks
    return Periods(test_start - whole_ticks, test_start, max(end, end_of(times, tick)))
