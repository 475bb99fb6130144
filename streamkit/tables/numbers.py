"""Numbers as people write them: with a decimal point or comma, and perhaps thousands marks and a unit's sign."""

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.read import TextTable

COMMA_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
POINT_THOUSANDS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"
SIGNS = "$€£¥₹%"
DECIMAL_COMMA, THOUSANDS_COMMA, THOUSANDS_POINT = "decimal comma", "thousands comma", "thousands point"


def number_reading(db: DuckDBPyConnection, table: TextTable, column: str, rows: str, text: str) -> str:
    """An expression for the column's `text` in these `rows` as float64, NULL where it is no number.

    1,234 alone could be either, so commas are read only where other cells or an earlier file show what they mark.
    """
    known = "" if column in table.numbers else table.spelling(column)
    unread = f"SELECT 1 FROM {rows} WHERE {text} NOT NULL AND try_cast({text} AS DOUBLE) IS NULL"
    if known != THOUSANDS_POINT and not first_row(db, unread):
        return f"try_cast({text} AS DOUBLE)"
    text = f"translate({text}, '−{SIGNS} \u202f', '-')"
    if first_row(db, f"SELECT 1 FROM {rows} WHERE right({text}, 1) IN (')', '-')"):
        text = rf"regexp_replace({text}, '^[(]([\d.,]+)[)]$|^([\d.,]+)-$', '-\1\2')"
    if known != THOUSANDS_POINT and not first_row(db, f"SELECT 1 FROM {rows} WHERE contains({text}, ',')"):
        return f"try_cast({text} AS DOUBLE)"
    example, has_points, commas_fit, points_fit, commas_repeat, points_repeat = first_row(
        db,
        f"""SELECT min(text) FILTER (comma), bool_or(point),
            bool_and(regexp_full_match(text, '{COMMA_THOUSANDS}')) FILTER (comma),
            bool_and(regexp_full_match(text, '{POINT_THOUSANDS}')) FILTER (point),
            bool_or(regexp_matches(text, ',.*[,.]')), bool_or(regexp_matches(text, '[.].*[,.]'))
        FROM (SELECT text, contains(text, ',') AS comma, contains(text, '.') AS point
            FROM (SELECT {text} AS text FROM {rows}) WHERE regexp_full_match(text, '[-+,.eE0-9]+'))""",
    )
    if commas_fit and (commas_repeat or known == THOUSANDS_COMMA):
        table.settle(column, THOUSANDS_COMMA)
        return f"try_cast(replace({text}, ',', '') AS DOUBLE)"
    if points_fit and (points_repeat or known == THOUSANDS_POINT):
        table.settle(column, THOUSANDS_POINT)
    elif not example:
        return f"try_cast({text} AS DOUBLE)"
    elif has_points or (commas_fit and known not in (DECIMAL_COMMA, THOUSANDS_POINT)):
        raise UserError(
            f"{table.origin}: column {column!r}: the comma in {example!r} could mark thousands or decimals.\n"
            f"Give --data.spellings '{{{column}: {THOUSANDS_COMMA}}}' or '{{{column}: {DECIMAL_COMMA}}}', and write "
            "all its numbers in that one way."
        )
    elif known != THOUSANDS_POINT:
        table.settle(column, DECIMAL_COMMA)
    return f"try_cast(replace(replace({text}, '.', ''), ',', '.') AS DOUBLE)"
