"""Times as people write them, turned into float64: dates and Unix time in days, other numbers as they are."""

from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.numbers import number_reading
from streamkit.tables import TICKS_A_DAY, first_row, quoted

DAYS, AS_GIVEN = "days", "the table's own unit"
SECONDS_A_DAY = TICKS_A_DAY["s"]
# Numbers whose median falls in these days, 1973 to 2286, in any of the usual ticks are Unix time.
UNIX_DAYS = 1157, 115_740

PARTS = r"(?i)^(.*?)(?:[ T,]+(\d\d?:\d\d[\d:.]*(?: ?[AP]M)?) ?(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?)?)?$"
CLOCKS = [
    "%H:%M:%S",
    "%H:%M",
    "%H:%M:%S.%f",
    *(f"%I:%M{seconds}{gap}%p" for seconds in ("", ":%S") for gap in (" ", "")),
]
COMPACT_DATES = {"%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
YEARS = ("%y", "%Y")
PLAIN_DATES = (
    *(f"%d.%m.{year}" for year in YEARS),
    *(f"%d{gap}{month}{gap}{year}" for gap in " -" for month in ("%b", "%B") for year in YEARS),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
)
YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
DAY_FIRST = tuple(f"%d{gap}%m{gap}{year}" for gap in "/-" for year in YEARS)
MONTH_FIRST = tuple(f"%m{gap}%d{gap}{year}" for gap in "/-" for year in YEARS)


def parse_times(
    db: DuckDBPyConnection, table: str, column: str, path: Path | str, time_format: str | None
) -> tuple[str, str]:
    """A query for `table` with its text `column` as numbers and its rowid as `source_row`, and their unit.

    Args:
        path: the table's file, for messages.
        time_format: a `strptime` pattern, or "number" for numbers to be taken as they are. None detects.
    """
    db.execute(f"CREATE OR REPLACE TABLE spellings AS SELECT DISTINCT {quoted(column)} AS text FROM {table}")
    db.execute("DELETE FROM spellings WHERE text IS NULL")
    readings = _readings(db, path, column, time_format)
    failures = []
    for value, unit in readings:
        try:
            db.execute(f"CREATE OR REPLACE TABLE {table}_times AS SELECT text, {value} AS value FROM spellings")
        except duckdb.Error as error:
            raise UserError(f"--data.time_format {time_format!r} is not a strptime pattern: {error}") from error
        joined = f"FROM {table} LEFT JOIN {table}_times AS times ON {table}.{quoted(column)} = times.text"
        unread = f"{joined} WHERE times.text NOT NULL AND NOT coalesce(isfinite(times.value), false)"
        row = f"{table}.rowid"
        count, first, text = first_row(db, f"SELECT count(*), min({row}), arg_min(times.text, {row}) {unread}")
        if not count:
            return f"(SELECT {table}.* REPLACE (times.value AS {quoted(column)}), {row} AS source_row {joined})", unit
        failures.append((count, first, text))
    count, first, text = min(failures)
    expected = f"spelled {time_format!r}" if time_format else "in a column of all numbers or all dates"
    raise UserError(
        f"{path}: column {column!r}, data row {first + 1}: cannot read {text[:60]!r} as a time {expected}"
        f"{f' ({count:,} such rows)' if count > 1 else ''}.\n"
        "Correct it, or give the spelling, as in --data.time_format '%d/%m/%Y %H:%M'."
    )


def _readings(db: DuckDBPyConnection, path: Path | str, column: str, time_format: str | None) -> list[tuple[str, str]]:
    """The ways in which the column may be meant: an expression over `text`, and its unit."""
    number = "try_cast(replace(text, ',', '.') AS DOUBLE)"
    if time_format == "number":
        return [(number, AS_GIVEN)]
    if time_format:
        return [(_in_days(f"try_strptime(text, {duckdb.ConstantExpression(time_format)})"), DAYS)]

    median, numbers, total = first_row(db, f"SELECT median({number}), count({number}), count(*) FROM spellings")
    if numbers == total:
        fix = "Save the times without thousands marks, or give --data.time_format number for a decimal comma."
        number = number_reading(db, "spellings", "text", f"{path}: column {column!r}", fix)
    for pattern, digits in COMPACT_DATES.items():
        compact = rf"try_strptime(regexp_extract(text, '^((?:19|20)\d{{{digits - 2}}})([.]0)?$', 1), '{pattern}')"
        # Where most are such dates, the rest are faults to name.
        if 2 * first_row(db, f"SELECT count({compact}) FROM spellings")[0] > total:
            return [(_in_days(compact), DAYS)]
    as_numbers = (number, AS_GIVEN)
    for ticks in TICKS_A_DAY.values():
        if numbers and UNIX_DAYS[0] <= median / ticks < UNIX_DAYS[1]:
            as_numbers = (f"{number} / {ticks}", DAYS)
    if numbers == total:
        return [as_numbers]

    _read_dates(db)
    unclear = first_row(db, "SELECT text FROM spellings WHERE day_first != month_first ORDER BY text")
    if unclear and _all(db, "(day_first IS NULL) = (month_first IS NULL)"):
        raise UserError(
            f"{path}: column {column!r}: {unclear[0]!r} could be day first or month first, and no row tells which.\n"
            "Give the spelling, as in --data.time_format '%d/%m/%Y' or '%m/%d/%Y %H:%M'."
        )
    return [("day_first", DAYS), ("month_first", DAYS), as_numbers]


def _read_dates(db: DuckDBPyConnection) -> None:
    """Give `spellings` the columns `day_first` and `month_first`: its days by either convention, or NULL."""

    def in_days(numeric_dates: tuple[str, ...]) -> str:
        # DuckDB would take the 01 of 01/02/24 for a year, so a year comes first only where it has four digits.
        day = f"""CASE WHEN year_first THEN try_strptime(part.day, {list(YEAR_FIRST)})
            ELSE try_strptime(part.day, {list(numeric_dates + PLAIN_DATES)}) END"""
        clock = f"CASE part.clock WHEN '' THEN 0 ELSE epoch(try_strptime(part.clock, {CLOCKS})::TIME) END"
        zone = """CASE part.sign WHEN '' THEN 0
            ELSE (part.sign || '60')::INT * (60 * part.hours::INT + ('0' || part.minutes)::INT) END"""
        return f"coalesce(iso, epoch({day}) + {clock} - {zone}) / {SECONDS_A_DAY}"

    db.execute(rf"""
        CREATE OR REPLACE TABLE spellings AS
        WITH parts AS (
            SELECT text, regexp_matches(text, '^\d{{4}}') AS year_first,
                CASE WHEN year_first THEN epoch(try_cast(text AS TIMESTAMPTZ)) END AS iso,
                CASE WHEN iso IS NULL
                    THEN regexp_extract(text, '{PARTS}', ['day', 'clock', 'sign', 'hours', 'minutes']) END AS part
            FROM spellings)
        SELECT text, {in_days(DAY_FIRST)} AS day_first, {in_days(MONTH_FIRST)} AS month_first FROM parts""")


def _in_days(timestamp: str) -> str:
    return f"epoch({timestamp}) / {SECONDS_A_DAY}"


def _all(db: DuckDBPyConnection, condition: str) -> bool:
    return not first_row(db, f"SELECT 1 FROM spellings WHERE NOT ({condition})")
