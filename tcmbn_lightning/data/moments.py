"""Moments and spans on the clock that all entities share, as users give them and as they read them."""

import math
import re
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from streamkit.arrays import Floats
from streamkit.errors import UserError, require
from streamkit.tables.times import DAYS, SECONDS_A_DAY, shown_times
from tcmbn_lightning.sources.resolution import UNITS

DAYS_IN = {"years": 365.25, "months": 365.25 / 12, "weeks": 7, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440}
DAYS_IN["seconds"] = 1 / SECONDS_A_DAY
EXPECTED = "a length of time such as 28d, 4w, 3mo or 6h, or a number above 0 in days or in the table's own unit"
# The table's usual silence is the longest among so many of its latest moments.
LATEST_MOMENTS = 100


def plain_span(span: Any) -> Any:
    """As a checkpoint can hold it."""
    return f"{pd.Timedelta(span).total_seconds():f}s" if isinstance(span, timedelta | np.timedelta64) else span


def read_horizon(horizon: Any, unit: str = DAYS) -> float:
    parts = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?)? ?(?:([a-z]+?)s?)?", str(horizon).strip().lower())
    number, name = parts.groups() if parts else (None, None)
    require(name in UNITS if name else bool(number), "--data.horizon", horizon, EXPECTED)
    if name and unit != DAYS:
        raise UserError(
            f"The table's times are plain numbers, so the length of {horizon!r} is unknown. "
            "Give --data.horizon as a number."
        )
    length = float(number or 1) * DAYS_IN[UNITS[name or "d"]]
    require(0 < length < math.inf, "--data.horizon", horizon, EXPECTED)
    return length


def tick_of(times: Floats, unit: str) -> float:
    """The longest step that all the times are whole steps apart by: a day for dates with no time of day. Or else 0."""
    scale = SECONDS_A_DAY if unit == DAYS else 1
    elapsed = (times - times.min()) * scale
    if elapsed.max() >= 2**53 or np.abs(elapsed - elapsed.round()).max() > (1e-5 if unit == DAYS else 0):
        return 0.0
    return float(np.gcd.reduce(elapsed.round().astype(np.int64))) / scale


def just_after(time: float, tick: float) -> float:
    return float(max(time + tick, np.nextafter(time, np.inf)))


def on_tick(moments: Any, time: float, tick: float) -> Any:
    """The first moments from these on at which a table that has this time could have a row."""
    return time + np.ceil(np.round((moments - time) / tick, 3)) * tick if tick else moments


def edge(moments: Any, tick: float) -> Any:
    """What to compare times with, so that rounding cannot put the moment's own events before it."""
    return moments - tick / 1000


def usual_silence(times: Floats) -> float:
    """How long the whole table has lately gone without a row. It may well reach that far past its last."""
    return float(np.diff(np.unique(times)[-LATEST_MOMENTS:]).max(initial=0))


def shown_moment(moment: float, unit: str) -> str:
    if unit != DAYS:
        return f"{moment:.10g}"
    return str(shown_times([moment], unit)[0].round("s")).removesuffix(" 00:00:00")


def shown_span(length: float, unit: str) -> str:
    """To two or three digits."""
    if unit != DAYS:
        return f"{length:,.0f}" if length >= 100 else f"{length:.3g}"
    least = {"years": 2, "days": 1, "hours": 1, "minutes": 1}
    name = next((name for name, count in least.items() if round(length / DAYS_IN[name], 3) >= count), "seconds")
    count = length / DAYS_IN[name]
    number = f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
    return f"{number} {name[:-1] if number == '1' else name}"


def shown_range(times: Floats, unit: str) -> str:
    return f"from {shown_moment(times.min(), unit)} to {shown_moment(times.max(), unit)}"
