"""A column of text as numbers, dates or categories."""

import re
import time
import uuid
from contextlib import suppress
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.layout import NO_LABEL, NO_NUMBER
from streamkit.tables.names import quoted
from streamkit.tables.numbers import POINT_THOUSANDS, SIGNS, number_reading
from streamkit.tables.read import TextTable
from streamkit.tables.times import DAYS, SECONDS_A_DAY, parse_times

Kind = Literal["number", "date", "category"]
NUMBER = rf"[-+−]?[{SIGNS}]?[-+−]?([\d., ]*\d[.]?([eE][-+]?\d+)?|(?i)inf(inity)?) ?[{SIGNS}]?"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DAY = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|\d\d?[- ]?{MONTH}[- ]?\d{{2,4}}"
DATE = rf"(?i)({DAY}|{MONTH} \d\d?,? \d{{4}})([ T,].*)?"
# The kind is judged by so many of the first cells that are filled.
SAMPLE = 10_000


class Typed(NamedTuple):
    kind: Kind
    cell: str
    """SQL on `table AS rows`: a float64, which for a date is in days, or text. It is NULL in a gap."""


def kind_in(db: DuckDBPyConnection, table: TextTable, column: str) -> Kind:
    """What most of its cells are. Numbers with a leading zero, such as postal codes, are categories."""
    cells = f"SELECT {quoted(column)} AS cell FROM {table} WHERE cell NOT IN ({NO_NUMBER}) LIMIT {SAMPLE}"
    shares = ", ".join(f"avg(regexp_full_match(cell, '{own}')::INT)" for own in (DATE, NUMBER, r"0\d+"))
    dates, numbers, codes = first_row(db, f"SELECT {shares} FROM ({cells})")
    return "date" if (dates or 0) > 0.5 else "number" if (numbers or 0) > 0.5 and not codes else "category"


def typed(
    db: DuckDBPyConnection, table: TextTable, column: str, kind: Kind | None, time_format: str | None, fix: str = ""
) -> Typed:
    """Of this kind, or else of its own.

    Args:
        fix: what else than a correction the message for a cell that is no number offers.
    """
    kind, text = kind or kind_in(db, table, column), f"rows.{quoted(column)}"
    if kind == "category":
        return Typed(kind, f"if({text} NOT IN ({NO_LABEL}), {text}, NULL)")
    if kind == "date":
        return Typed(kind, moments_in(db, table, column, DAYS, time_format))
    filled = f"(SELECT {text}, rowid AS place FROM {table} AS rows WHERE {text} NOT IN ({NO_NUMBER})) AS rows"
    where = f"{table.origin}: column {column!r}"
    number = number_reading(db, table, column, filled, text)
    unread = f"SELECT count(*), min(place), arg_min({text}, place) FROM {filled} WHERE isfinite({number}) IS NOT true"
    count, first, cell = first_row(db, unread)
    if count:
        raise UserError(
            f"{table.place(first, column)}: {cell[:60]!r} is not a number"
            f"{f' ({count:,} such rows)' if count > 1 else ''}.\nCorrect it, or name it in --data.missing{fix}."
        )
    is_clear = column in table.numbers or table.spelling(column)
    if not is_clear and (grouped := _may_be_thousands(db, filled, text)):
        raise UserError(
            f"{where}: the point in {grouped!r} could mark thousands or decimals.\n"
            f"Give --data.spellings '{{{column}: thousands point}}', or save the numbers without thousands marks."
        )
    return Typed(kind, f"if(isfinite({number}), {number}, NULL)")


def moments_in(db: DuckDBPyConnection, table: TextTable, column: str, unit: str, time_format: str | None) -> str:
    """Times in this unit, as `Typed.cell`. They may be spelled as the events' times are, or in any usual way."""
    if not first_row(db, f"FROM {table} WHERE {quoted(column)} NOT IN ({NO_NUMBER})"):
        return "NULL::DOUBLE"
    db.execute(f"UPDATE {table} SET {quoted(column)} = NULL WHERE {quoted(column)} IN ({NO_NUMBER})")
    read = None
    if time_format or unit != DAYS:
        with suppress(UserError):
            read = parse_times(db, table, column, time_format if unit == DAYS else "number")
    try:
        timed, found = read or parse_times(db, table, column, None)
    except UserError as error:
        # A time format is for the events' times.
        fault = re.split(r"\nCorrect it|. --data.time_format", str(error))[0]
        raise UserError(f"{fault}\nWrite the column's dates as in 2024-01-31.") from error
    if found != unit:
        held, needed = ("plain numbers", "dates") if unit == DAYS else ("dates", "numbers, as the events' times are")
        raise UserError(f"{table.origin}: column {column!r} holds {held}. It needs {needed}.")
    added = f"moment_{uuid.uuid4().hex}"
    db.execute(f"ALTER TABLE {table} ADD COLUMN {added} DOUBLE")
    db.execute(f"UPDATE {table} SET {added} = own.{quoted(column)} FROM {timed} own WHERE {table}.rowid = source_row")
    # Before 1969, reading has already had to move it back a century, and a birth may lie two back.
    ahead = f"{added} NOT BETWEEN -365 AND {time.time() / SECONDS_A_DAY}"
    ahead += rf" AND NOT regexp_matches({quoted(column)}, '\d{{4}}')"
    if unit == DAYS and (unclear := first_row(db, f"SELECT {quoted(column)} FROM {table} WHERE {ahead}")):
        raise UserError(
            f"{table.origin}: column {column!r}: {unclear[0]!r} could be in either century. Give the years four digits."
        )
    return f"rows.{added}"


def _may_be_thousands(db: DuckDBPyConnection, cells: str, text: str) -> str | None:
    """As 1.200 beside 950. A program that writes decimals would either drop those zeros, or give 950 its own."""
    has_point, fits = f"contains({text}, '.')", f"{text} SIMILAR TO '{POINT_THOUSANDS}' AND NOT contains({text}, ',')"
    if first_row(db, f"FROM {cells} WHERE ({has_point} AND NOT ({fits})) OR contains({text}, ',')"):
        return None
    query = f"SELECT min({text}) FILTER ({has_point} AND suffix({text}, '0')), bool_and({has_point}) FROM {cells}"
    example, all_have_points = first_row(db, query)
    return None if all_have_points else example
