"""Dates written as text, in Unix seconds. The order of day, month and year is worked out once, and then kept."""

import re
import time

import numpy as np
from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.read import TextTable
from streamkit.tables.zones import with_offsets

# What follows the hour. Without it, a year of times has few enough spellings to try every format on each.
MINUTES = r":[0-5]\d(?::[0-5]\d(?:[.]\d+)?)?"
PARTS = r"(?i)^(.*?)(?:[ T,]+(\d\d?:\d\d[\d:.]*(?: ?[AP]M)?) ?(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?)?)?$"
CLOCKS = ["%H:%M", "%I:%M %p", "%I:%M%p"]
YEARS = ("%y", "%Y")
NAMED_MONTHS = (
    *(f"%d{gap}{month}{gap}{year}" for gap in (" ", "-", "") for month in ("%b", "%B") for year in YEARS),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
)
DOTTED = tuple(f"%d.%m.{year}" for year in YEARS)
FULL_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m")
ORDERS = DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
NUMERIC = {
    DAY_FIRST: (*(f"%d{gap}%m{gap}{year}" for gap in "/-" for year in YEARS), *DOTTED),
    MONTH_FIRST: (*(f"%m{gap}%d{gap}{year}" for gap in "/-" for year in YEARS), *DOTTED),
    YEAR_FIRST: tuple(f"%y{gap}%m{gap}%d" for gap in "/-."),
}
YEAR = 365.25 * 86_400


def uniform_dates(db: DuckDBPyConnection, table: TextTable, column: str, cells: str, text: str) -> str:
    """An expression where one format alone reads every row, which is several times quicker; or ""."""
    (first,), known = first_row(db, f"SELECT {text} FROM {cells}"), table.spelling(column)
    has_year = bool(re.match(r"\d{4}", first))
    dates = dict.fromkeys((*NAMED_MONTHS, *DOTTED, FULL_YEAR_FIRST[0]), "")
    dates = {own: order for order in ORDERS[:2] if known in ("", order) for own in NUMERIC[order]} | dates
    readings = {
        f"try_strptime({text}, '{date}{clock}')": order
        for date, order in dates.items()
        for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M:%S %p")
        if "%Y" in date
        and date.startswith("%Y") == has_year
        and re.sub(r"%\w", "", date + clock) == re.sub(r"\w", "", first)
    }

    def reads_all(reading: str) -> bool:
        # Given a chance, DuckDB reads a year of two digits as one of the first century.
        is_sound = f"coalesce(epoch({reading}) BETWEEN -3e10 AND 3e11, false)"
        return not first_row(db, f"SELECT 1 FROM {cells} WHERE NOT {is_sound}")

    fitting = list(filter(reads_all, readings))
    if has_year and not fitting:
        has_no_name = f"right({text}, 1) < 'A' OR suffix({text}, 'UTC') OR {text} SIMILAR TO '.*[0-9]Z'"
        zoned = f"try_cast(CASE WHEN {has_no_name} THEN {text} END AS TIMESTAMPTZ)"
        return f"epoch({zoned})" if reads_all(zoned) else ""
    if len(fitting) == 1 and readings[fitting[0]]:
        table.settle(column, readings[fitting[0]])
    return f"epoch({fitting[0]})" if len(fitting) == 1 else ""


def any_dates(db: DuckDBPyConnection, table: TextTable, column: str, cells: str, text: str) -> tuple[str, str, str]:
    """An expression, the join that it needs, and a query for each hour's `value`, its `rows` and the `first` one."""
    where, hours, dates = f"{table.origin}: column {column!r}", TextTable(column).name, TextTable(column).name
    hour = f"regexp_replace({text}, '{MINUTES}', ':00')"
    by_hour = f"SELECT {hour} AS text, count(*) AS rows, min(source_row) AS first FROM {cells} GROUP BY 1"
    db.execute(f"CREATE TABLE {hours} AS {by_hour}")
    db.execute(f"CREATE TABLE {dates} AS {_read_dates(hours, with_offsets(db, table, hours, 'text', where))}")
    known = table.spelling(column)
    order = known if known in ORDERS else _order(db, table, column, dates, f"SELECT {text} FROM {cells}")
    spellings = f'(SELECT text, "{order}" AS value, rows, first FROM {dates})'
    minutes = f"coalesce(epoch(try_cast('0' || regexp_extract({text}, '{MINUTES}') AS TIME)), 0)"
    return f"(hours.value + {minutes})", f"LEFT JOIN {spellings} AS hours ON {hour} = hours.text", spellings


def _order(db: DuckDBPyConnection, table: TextTable, column: str, dates: str, cells: str) -> str:
    day, month, year = (f'"{order}"' for order in ORDERS)
    counts = ", ".join(f"sum(rows * ({own} NOT NULL)::INT)" for own in (day, month, year))
    by_day, by_month, by_year, told, unclear, short = first_row(
        db,
        f"""SELECT {counts}, bool_or(({day} IS NULL) != ({month} IS NULL)), min(first) FILTER ({day} != {month}),
            min(first) FILTER (is_short) FROM {dates}""",
    )
    order, fault = MONTH_FIRST if by_month > by_day else DAY_FIRST, None
    if short is not None and by_year >= max(by_day, by_month) and _may_start_with_year(db, dates, order):
        fault, row, choices = "could have the year first or last", short, (YEAR_FIRST, order)
    elif unclear is not None and not told:
        fault, row, choices = "could be day first or month first", unclear, (DAY_FIRST, MONTH_FIRST)
    if fault:
        (cell,) = first_row(db, f"{cells} WHERE source_row = {row}")
        raise UserError(
            f"{table.origin}: column {column!r}: {cell!r} {fault}, and no row tells which.\nGive "
            + " or ".join(f"--data.spellings '{{{column}: {own}}}'" for own in choices)
            + ". --data.time_format takes a whole pattern, such as '%d/%m/%Y %H:%M'."
        )
    if told or short is not None:
        table.settle(column, order)
    return order


def _may_start_with_year(db: DuckDBPyConnection, dates: str, order: str) -> bool:
    """Every 31/01/24 can be read so. The wrong order scatters the days over more years, or into the future."""
    days = f'SELECT DISTINCT floor("{YEAR_FIRST}" / 86400) * 86400, floor("{order}" / 86400) * 86400 FROM {dates}'
    both = np.array(db.sql(f"{days} WHERE is_short").fetchall(), float).T
    if np.isnan(both[1]).any() and not np.isnan(both[0]).any():
        return True
    first, last = (np.unique(own[~np.isnan(own)]) for own in both)
    if not len(first) or first.max() > time.time() + YEAR:
        return False
    years = [len(np.unique(own.astype("datetime64[s]").astype("datetime64[Y]"))) for own in (first, last)]
    is_even = [len(own) > 3 and np.diff(own).max() < 1.2 * np.diff(own).min() for own in (first, last)]
    is_dotted = bool(first_row(db, f"FROM {dates} WHERE is_short AND text[3] = '.'"))
    return years[0] + is_dotted <= years[1] or is_even == [True, False]


def _read_dates(hours: str, text: str) -> str:
    """The query with a column for each order: the text's Unix seconds if it is read so."""

    def seconds(order: str) -> str:
        # DuckDB would take the 01 of 01/02/24 for a year of the first century.
        day = f"""CASE WHEN has_year THEN try_strptime(part.day, {list(FULL_YEAR_FIRST)})
            ELSE try_strptime(part.day, {list(NUMERIC[order] + NAMED_MONTHS)}) END"""
        clock = f"CASE part.clock WHEN '' THEN 0 ELSE epoch(try_strptime(part.clock, {CLOCKS})::TIME) END"
        zone = """CASE part.sign WHEN '' THEN 0
            ELSE (part.sign || '60')::INT * (60 * ('0' || part.hours)::INT + ('0' || part.minutes)::INT) END"""
        return f'coalesce(iso, epoch({day}) + {clock} - {zone}) AS "{order}"'

    return rf"""
        WITH parts AS (
            SELECT *, regexp_matches(text, '^\d{{4}}') AS has_year,
                CASE WHEN has_year THEN epoch(try_cast(zoned AS TIMESTAMPTZ)) END AS iso,
                CASE WHEN iso IS NULL
                    THEN regexp_extract(zoned, '{PARTS}', ['day', 'clock', 'sign', 'hours', 'minutes']) END AS part
            FROM (SELECT *, {text} AS zoned FROM {hours}))
        SELECT text, rows, first, regexp_matches(text, '^\d\d[-/.]\d\d[-/.]\d\d\b') AS is_short,
            {", ".join(map(seconds, ORDERS))} FROM parts"""
