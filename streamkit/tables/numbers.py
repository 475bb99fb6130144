"""Numbers as people write them: with a decimal point or comma, and perhaps thousands marks."""

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.read import first_row

COMMA_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
POINT_THOUSANDS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"


def number_reading(db: DuckDBPyConnection, table: str, text: str, where: str, fix: str) -> str:
    """An expression for the column `text` as float64, NULL where it is no number.

    1,234 alone could be either, so commas are read only where the column's other cells show what they mark.

    Args:
        where: the file and the column, for the message.
        fix: what the message asks for, where the column is unclear.
    """
    if not first_row(db, f"SELECT 1 FROM {table} WHERE {text} NOT NULL AND try_cast({text} AS DOUBLE) IS NULL"):
        return f"try_cast({text} AS DOUBLE)"
    text = f"replace(replace({text}, '−', '-'), ' ', '')"
    if not first_row(db, f"SELECT 1 FROM {table} WHERE contains({text}, ',')"):
        return f"try_cast({text} AS DOUBLE)"
    example, commas_group, points_group, has_points, could_be_thousands = first_row(
        db,
        f"""SELECT min(text) FILTER (comma),
            bool_and(commas_fit) FILTER (comma) AND bool_or(regexp_matches(text, ',.*[,.]')),
            bool_and(points_fit) FILTER (point) AND bool_or(regexp_matches(text, '[.].*[,.]')),
            bool_or(point), bool_and(commas_fit) FILTER (comma)
        FROM (SELECT text, contains(text, ',') AS comma, contains(text, '.') AS point,
                regexp_full_match(text, '{COMMA_THOUSANDS}') AS commas_fit,
                regexp_full_match(text, '{POINT_THOUSANDS}') AS points_fit
            FROM (SELECT {text} AS text FROM {table}) WHERE regexp_full_match(text, '[-+,.eE0-9]+'))""",
    )
    if commas_group:
        text = f"replace({text}, ',', '')"
    elif points_group or (example and not has_points and not could_be_thousands):
        text = f"replace(replace({text}, '.', ''), ',', '.')"
    elif example:
        raise UserError(f"{where}: the comma in {example!r} could mark thousands or decimals.\n{fix}")
    return f"try_cast({text} AS DOUBLE)"
