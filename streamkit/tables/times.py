"""Times as people write them, turned into float64: dates and Unix time in days, other numbers as they are."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow
from duckdb import DuckDBPyConnection

from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.formats import TICKS_A_DAY
from streamkit.tables.numbers import number_reading
from streamkit.tables.read import MISSING, TextTable, create_cells, database, first_row, quoted

DAYS, AS_GIVEN = "days", "the table's own unit"
SECONDS_A_DAY = TICKS_A_DAY["s"]
# Numbers whose median falls in these days, 1973 to 2286, in any of the usual ticks are Unix time.
UNIX_DAYS = 1157, 115_740

# What follows the hour. Without it, a year of times has few enough spellings to try every format on each.
MINUTES = r":[0-5]\d(?::[0-5]\d(?:[.]\d+)?)?"
PARTS = r"(?i)^(.*?)(?:[ T,]+(\d\d?:\d\d[\d:.]*(?: ?[AP]M)?) ?(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?)?)?$"
PLAIN_MOMENT = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d([.]\d{1,6})?)?)?"
CLOCKS = ["%H:%M", "%I:%M %p", "%I:%M%p"]
COMPACT_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
YEAR_LAST = r"[0-3]?\d[0-3]\d(19|20)\d\d"
YEARS = ("%y", "%Y")
PLAIN_DATES = (
    *(f"%d.%m.{year}" for year in YEARS),
    *(f"%d{gap}{month}{gap}{year}" for gap in (" ", "-", "") for month in ("%b", "%B") for year in YEARS),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
)
YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m")
DAY_FIRST = tuple(f"%d{gap}%m{gap}{year}" for gap in "/-" for year in YEARS)
MONTH_FIRST = tuple(f"%m{gap}%d{gap}{year}" for gap in "/-" for year in YEARS)


def parse_times(db: DuckDBPyConnection, table: TextTable, column: str, time_format: str | None) -> tuple[str, str]:
    """A query for `table` with its text `column` as numbers and its rowid as `source_row`, and their unit.

    Args:
        time_format: a `strptime` pattern, or "number" for numbers to be taken as they are. None detects.
    """
    where, text = f"{table.origin}: column {column!r}", f"cells.{quoted(column)}"
    cells = f"(SELECT *, rowid AS source_row FROM {table} WHERE {quoted(column)} NOT IN ({MISSING})) AS cells"
    numbers = f"SELECT 2 * count({_as_number(text)}) >= count(*) FROM (FROM {cells} LIMIT 1000) AS cells"
    joined, unit = "", DAYS
    if time_format or first_row(db, numbers)[0]:
        value, unit = _given_reading(db, text, time_format) if time_format else _number_reading(db, cells, text, where)
        spellings = f"(SELECT {value} AS value, 1 AS rows, source_row AS first FROM {cells})"
        _require_read(db, table, column, spellings, time_format)
    elif not (value := _uniform_dates(db, cells, text)):
        spellings = _date_spellings(db, cells, text, where)
        _require_read(db, table, column, spellings, time_format)
        minutes = f"coalesce(epoch(try_cast('0' || regexp_extract({text}, '{MINUTES}') AS TIME)), 0)"
        value = f"(hours.value + {minutes}) / {SECONDS_A_DAY}"
        joined = f"LEFT JOIN {spellings} AS hours ON {_hour_of(text)} = hours.text"
    columns = f"cells.* REPLACE ({value} AS {quoted(column)}), cells.rowid AS source_row"
    return f"(SELECT {columns} FROM {table} AS cells {joined})", unit


def read_times(cells: pd.Series, time_format: str | None) -> tuple[Floats, str]:
    """As `parse_times` gives them, with NaN for an empty cell."""
    if cells.dtype.kind in "mM":
        kind = pyarrow.timestamp("us") if cells.dtype.kind == "M" else pyarrow.duration("us")
        ticks = pyarrow.array(cells).cast(kind, safe=False).cast(pyarrow.int64()).to_numpy(zero_copy_only=False)
        return ticks / 1e6 / SECONDS_A_DAY, DAYS
    if time_format == "number" and pd.api.types.is_numeric_dtype(cells):
        times = cells.to_numpy(float, na_value=np.nan)
        if not np.isinf(times).any():
            return times, AS_GIVEN
    with database() as db:
        timed, unit = parse_times(db, create_cells(db, cells), str(cells.name), time_format)
        times = db.sql(f"SELECT {quoted(str(cells.name))} FROM {timed} ORDER BY source_row").df().iloc[:, 0]
    return times.to_numpy(float), unit


def read_time(name: str, text: Any, unit: str, time_format: str | None = None) -> float:
    """One moment, spelled as a table's times may be, or in the table's own format."""
    if unit == DAYS and not time_format and re.fullmatch(PLAIN_MOMENT, str(text)):
        with suppress(ValueError):
            return float(np.datetime64(str(text), "us").astype(np.int64) / 1e6 / SECONDS_A_DAY)
    for spelling in dict.fromkeys([time_format, None] if unit == DAYS else ["number"]):
        with suppress(UserError):
            (time,), own_unit = read_times(pd.Series([str(text)], name="time"), spelling)
            if own_unit == unit and not np.isnan(time):
                return float(time)
    expected = (
        "a date that reads only one way, such as 2024-01-31" if unit == DAYS else "a number, as the data's times are"
    )
    raise UserError(f"{name} must be {expected}, but is {text!r}.")


def shown_times(times: Sequence[float] | Floats, unit: str) -> Any:
    """Times as users know them: days as dates, in UTC."""
    if unit != DAYS:
        return np.asarray(times)
    parts, days = np.modf(np.asarray(times, float))
    # From 2059 on, days in float64 no longer hold every microsecond.
    ticks = np.round(parts * TICKS_A_DAY["us"], 0 if np.abs(days).max(initial=0) < 2**15 else -1)
    return pd.to_datetime(days.astype(np.int64) * TICKS_A_DAY["us"] + ticks.astype(np.int64), unit="us")


def _require_read(
    db: DuckDBPyConnection, table: TextTable, column: str, spellings: str, time_format: str | None
) -> None:
    unread = f"SELECT sum(rows), min(first) FROM {spellings} WHERE NOT coalesce(isfinite(value), false)"
    count, first = first_row(db, unread)
    if count:
        (cell,) = first_row(db, f"SELECT {quoted(column)} FROM {table} WHERE rowid = {first}")
        file, row = table.place(first)
        expected = f"spelled {time_format!r}" if time_format else "in a column of all numbers or all dates"
        raise UserError(
            f"{file}: column {column!r}, data row {row}: cannot read {cell[:60]!r} as a time {expected}"
            f"{f' ({count:,} such rows)' if count > 1 else ''}.\n"
            "Correct it, or give the spelling, as in --data.time_format '%d/%m/%Y %H:%M'."
        )


def _as_number(text: str) -> str:
    return f"try_cast(replace({text}, ',', '.') AS DOUBLE)"


def _given_reading(db: DuckDBPyConnection, text: str, time_format: str) -> tuple[str, str]:
    if time_format == "number":
        return _as_number(text), AS_GIVEN
    pattern = duckdb.ConstantExpression(time_format)
    try:
        first_row(db, f"SELECT try_strptime('', {pattern})")
    except duckdb.Error as error:
        raise UserError(f"--data.time_format {time_format!r} is not a strptime pattern: {error}") from error
    return _in_days(f"try_strptime({text}, {pattern})"), DAYS


def _number_reading(db: DuckDBPyConnection, cells: str, text: str, where: str) -> tuple[str, str]:
    """An expression for the times, and their unit."""
    fix = "Save the times without thousands marks, or give --data.time_format number for a decimal comma."
    number = number_reading(db, cells, text, where, fix)
    (median,) = first_row(db, f"SELECT quantile_disc({number}, 0.5) FROM {cells}")
    digits = f"{median or 0:.0f}"
    if digits.startswith(("19", "20")) and (pattern := COMPACT_DATES.get(len(digits))):
        compact = rf"try_strptime(regexp_extract({text}, '^(\d{{{len(digits)}}})([.]0)?$', 1), '{pattern}')"
        # Where most are such dates, the rest are faults to name.
        distinct = f"(SELECT DISTINCT {text} FROM {cells}) AS cells"
        if first_row(db, f"SELECT 2 * count({compact}) > count(*) FROM {distinct}")[0]:
            return _in_days(compact), DAYS
    for ticks in TICKS_A_DAY.values():
        if UNIX_DAYS[0] <= (median or 0) / ticks < UNIX_DAYS[1]:
            _require_one_tick(db, cells, text, f"{number} / {ticks}", where)
            return f"{number} / {ticks}", DAYS
    _require_no_year_last(db, cells, text, where)
    return number, AS_GIVEN


def _require_one_tick(db: DuckDBPyConnection, cells: str, text: str, days: str, where: str) -> None:
    others = " OR ".join(f"{days} * 1e{power} BETWEEN 7305 AND {UNIX_DAYS[1]}" for power in (-9, -6, -3, 3, 6, 9))
    if found := first_row(db, f"SELECT {text} FROM {cells} WHERE {others}"):
        raise UserError(
            f"{where} is Unix time, but {found[0]!r} is in other ticks than most rows, as milliseconds among seconds "
            "are.\nGive all times in one unit."
        )


def _require_no_year_last(db: DuckDBPyConnection, cells: str, text: str, where: str) -> None:
    """Taken as numbers, dates such as 31012024 would fall out of order."""
    if not first_row(db, f"SELECT 1 FROM {cells} WHERE NOT {text} SIMILAR TO '{YEAR_LAST}'") and (
        found := first_row(db, f"SELECT {text} FROM {cells}")
    ):
        raise UserError(
            f"{where}: {found[0]!r} could be a date or a number.\n"
            "Give --data.time_format '%d%m%Y' or '%m%d%Y', with eight digits in each cell, or number."
        )


def _uniform_dates(db: DuckDBPyConnection, cells: str, text: str) -> str:
    """An expression for the days where one format alone reads every row, which is several times quicker; or ""."""
    dates = [date for date in (*PLAIN_DATES, *DAY_FIRST, *MONTH_FIRST) if "%Y" in date]
    patterns = [date + clock for date in dates for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M:%S %p")]
    readings = [f"try_cast({text} AS TIMESTAMPTZ)", *(f"try_strptime({text}, '{pattern}')" for pattern in patterns)]
    # Given a chance, DuckDB reads a year of two digits as one of the first century.
    checks = [f"coalesce(epoch({reading}) BETWEEN -3e10 AND 3e11, false)" for reading in readings]
    first = first_row(db, f"SELECT {', '.join(checks)} FROM (FROM {cells} LIMIT 1) AS cells")
    fitting = [
        reading
        for reading, check, fits in zip(readings, checks, first, strict=True)
        if fits and not first_row(db, f"SELECT 1 FROM {cells} WHERE NOT {check}")
    ]
    return _in_days(fitting[0]) if len(fitting) == 1 else ""


def _date_spellings(db: DuckDBPyConnection, cells: str, text: str, where: str) -> str:
    """A query for each hour's `text`, its `value` in Unix seconds, how many `rows` have it, and the `first` of them."""
    dates = TextTable(where).name
    spellings = f"SELECT {_hour_of(text)} AS text, count(*) AS rows, min(source_row) AS first FROM {cells} GROUP BY 1"
    db.execute(f"CREATE TABLE {dates} AS {_read_dates(spellings)}")
    unclear, told, order = first_row(
        db,
        f"""SELECT min(first) FILTER (day_first != month_first), bool_or((day_first IS NULL) != (month_first IS NULL)),
            if(sum(rows * (month_first NOT NULL)::INT) > sum(rows * (day_first NOT NULL)::INT), 'month', 'day')
        FROM {dates}""",
    )
    if unclear is not None and not told:
        (cell,) = first_row(db, f"SELECT {text} FROM {cells} WHERE source_row = {unclear}")
        raise UserError(
            f"{where}: {cell!r} could be day first or month first, and no row tells which.\n"
            "Give the spelling, as in --data.time_format '%d/%m/%Y' or '%m/%d/%Y %H:%M'."
        )
    return f"(SELECT text, {order}_first AS value, rows, first FROM {dates})"


def _hour_of(text: str) -> str:
    return f"regexp_replace({text}, '{MINUTES}', ':00')"


def _read_dates(spellings: str) -> str:
    """The query with the columns `day_first` and `month_first`: its text's Unix seconds by either convention."""

    def seconds(numeric_dates: tuple[str, ...]) -> str:
        # DuckDB would take the 01 of 01/02/24 for a year, so a year comes first only where it has four digits.
        day = f"""CASE WHEN year_first THEN try_strptime(part.day, {list(YEAR_FIRST)})
            ELSE try_strptime(part.day, {list(numeric_dates + PLAIN_DATES)}) END"""
        clock = f"CASE part.clock WHEN '' THEN 0 ELSE epoch(try_strptime(part.clock, {CLOCKS})::TIME) END"
        zone = """CASE part.sign WHEN '' THEN 0
            ELSE (part.sign || '60')::INT * (60 * ('0' || part.hours)::INT + ('0' || part.minutes)::INT) END"""
        return f"coalesce(iso, epoch({day}) + {clock} - {zone})"

    return rf"""
        WITH parts AS (
            SELECT *, regexp_matches(text, '^\d{{4}}') AS year_first,
                CASE WHEN year_first THEN epoch(try_cast(text AS TIMESTAMPTZ)) END AS iso,
                CASE WHEN iso IS NULL
                    THEN regexp_extract(text, '{PARTS}', ['day', 'clock', 'sign', 'hours', 'minutes']) END AS part
            FROM ({spellings}))
        SELECT text, rows, first, {seconds(DAY_FIRST)} AS day_first, {seconds(MONTH_FIRST)} AS month_first FROM parts"""


def _in_days(timestamp: str) -> str:
    return f"epoch({timestamp}) / {SECONDS_A_DAY}"
