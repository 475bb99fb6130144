"""Moments and spans on a table's clock, as users give them and as they read them."""

import math
import re
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from streamkit.arrays import Floats
from streamkit.errors import UserError, require
from streamkit.tables.times import DAYS, SECONDS_A_DAY, shown_times

UNITS = {
    **dict.fromkeys(["s", "sec", "second"], "seconds"),
    **dict.fromkeys(["min", "minute"], "minutes"),
    **dict.fromkeys(["h", "hour", "hourly"], "hours"),
    **dict.fromkeys(["d", "day", "daily"], "days"),
    **dict.fromkeys(["w", "week", "weekly"], "weeks"),
    **dict.fromkeys(["mo", "month", "monthly"], "months"),
    **dict.fromkeys(["y", "year", "yearly"], "years"),
}
DAYS_IN = {"years": 365.25, "months": 365.25 / 12, "weeks": 7, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440}
DAYS_IN["seconds"] = 1 / SECONDS_A_DAY
MONTH, MONTH_SLACK = DAYS_IN["months"], 5
EXPECTED = "a length of time such as 28d, 4w, 3mo or 6h, or a number above 0 in days or in the table's own unit"
# The table's usual silence is the longest among so many of its latest moments.
LATEST_MOMENTS = 100


def plain_span(span: Any) -> Any:
    """As a checkpoint can hold it."""
    if isinstance(span, np.timedelta64) and np.datetime_data(span.dtype)[0] in ("M", "Y"):
        return str(span)
    return f"{pd.Timedelta(span).total_seconds():f}s" if isinstance(span, timedelta | np.timedelta64) else span


def read_span(span: Any, unit: str = DAYS, setting: str = "--data.horizon") -> float:
    parts = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?)? ?(?:([a-z]+?)s?)?", str(span).strip().lower())
    number, name = parts.groups() if parts else (None, None)
    require(name in UNITS if name else bool(number), setting, span, EXPECTED)
    if name and unit != DAYS:
        raise UserError(
            f"The table's times are plain numbers, so the length of {span!r} is unknown. Give {setting} as a number."
        )
    length = float(number or 1) * DAYS_IN[UNITS[name or "d"]]
    require(0 < length < math.inf, setting, span, EXPECTED)
    return length


def tick_of(times: Floats, unit: str) -> float:
    """The longest step that all the times are whole steps apart by, such as a day or a month. Or else 0."""
    scale = SECONDS_A_DAY if unit == DAYS else 1
    elapsed = (times - times.min()) * scale
    if elapsed.max() >= 2**53 or np.abs(elapsed - elapsed.round()).max() > (1e-5 if unit == DAYS else 0):
        return 0.0
    tick = float(np.gcd.reduce(elapsed.round().astype(np.int64))) / scale
    if unit == DAYS and 0 < tick < 7 and np.abs(elapsed / scale / MONTH % 1 - 0.5).min() > 0.5 - MONTH_SLACK / MONTH:
        months = (np.unique(elapsed) / scale / MONTH).round().astype(np.int64)
        return MONTH * float(np.gcd.reduce(months)) if np.diff(months).all() else tick
    return tick


def slack(tick: float) -> float:
    """How far a time may lie from its tick: by rounding, or since months differ in length."""
    return MONTH_SLACK if _is_monthly(tick) else tick / 1000


def edge(moments: Any, tick: float) -> Any:
    """What to compare times with, so that a moment's own events never fall before it."""
    return moments - slack(tick)


def just_after(time: float, tick: float) -> float:
    return float(max(on_tick(time + tick, time, tick), np.nextafter(time, np.inf)))


def on_tick(moments: Any, time: float, tick: float, rounding: Any = np.ceil) -> Any:
    """The moments, rounded to those at which a table that has this time could have a row."""
    if not tick:
        return moments
    ticks = (moments - time) / tick
    ticks = np.where(np.abs(ticks - np.round(ticks)) * tick <= slack(tick), np.round(ticks), rounding(ticks))
    if not _is_monthly(tick):
        return time + ticks * tick
    # Counted from the nearest first of a month, a month's last day stays its last.
    month = np.datetime64(int(time + MONTH / 2), "D").astype("datetime64[M]")
    later = month + (ticks * round(tick / MONTH)).astype(np.int64)
    return time + (later.astype("datetime64[D]") - month).astype(float)


def next_tick(moment: float, time: float, tick: float) -> float:
    """The first from the moment on."""
    nearest = float(on_tick(moment, time, tick))
    return nearest if nearest >= moment - tick / 1000 else just_after(nearest, tick)


def _is_monthly(tick: float) -> bool:
    return tick >= MONTH and tick % MONTH == 0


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
