"""Times rounded down, so that all the rows of a day, say, are one event."""

import math
import re
from dataclasses import replace

from streamkit.errors import UserError, require
from streamkit.tables.database import database, first_row
from streamkit.tables.moments import UNITS
from streamkit.tables.times import DAYS, SECONDS_A_DAY
from tcmbn_lightning.sources.plain_table import PlainTable

EXPECTED = "a length of time such as day, week, month, 6h or 15min, or a number above 0 in the table's own unit"


def read_resolution(resolution: float | str) -> float | str:
    """A number, or an SQL interval."""
    if isinstance(resolution, str) and (parts := re.fullmatch(r"([1-9]\d{0,5})? ?([a-z]+?)s?", resolution.lower())):
        require(parts[2] in UNITS, "--data.resolution", resolution, EXPECTED)
        return f"INTERVAL '{parts[1] or 1} {UNITS[parts[2]]}'"
    require(not isinstance(resolution, str) and 0 < resolution < math.inf, "--data.resolution", resolution, EXPECTED)
    return float(resolution)


def rounded(table: PlainTable, resolution: float | str) -> PlainTable:
    time = _rounding(resolution, table.time_unit, table.provenance.origin)
    return replace(table, query=f"SELECT * REPLACE ({time} AS time) FROM ({table.query})")


def period_start(moment: float, resolution: float | str | None, unit: str) -> float:
    """Rounding gives later rows of the moment's own period this time, so only what lies before it is past."""
    if resolution is None:
        return moment
    with database() as db:
        query = f"SELECT {_rounding(resolution, unit, 'the table')} FROM (SELECT '{moment!r}'::DOUBLE AS time)"
        return float(first_row(db, query)[0])


def _rounding(resolution: float | str, unit: str, origin: str) -> str:
    step = read_resolution(resolution)
    if isinstance(step, float):
        # 0.3 / 0.1 falls just short of 3.
        return f"floor(round(time / {step}::DOUBLE, 9)) * {step}::DOUBLE"
    if unit == DAYS:
        # Days in float64 are exact to about a microsecond, so an hour's first moment could fall into the hour before.
        moment = f"make_timestamp(10 * (time * {SECONDS_A_DAY * 10**5})::BIGINT)"
        return f"epoch(time_bucket({step}, {moment})) / {SECONDS_A_DAY}"
    raise UserError(
        f"The times in {origin} are plain numbers, so the length of {resolution!r} is unknown. "
        "Give --data.resolution as a number."
    )
