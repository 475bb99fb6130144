"""Zones' short names, such as CEST. DuckDB knows few, and takes BST for Bangladesh."""

import re

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.read import TextTable

NAMES_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "AKDT",
    -7: "PDT MST",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3.5: "NST",
    -3: "ADT BRT",
    -2.5: "NDT",
    0: "UTC GMT WET",
    1: "CET MEZ WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK IDT EAT",
    5: "PKT",
    7: "WIB ICT",
    8: "HKT SGT AWST PHT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
HOURS = {name: hours for hours, names in NAMES_BY_HOURS.items() for name in names.split()}
# These have several meanings. Their name in the other half of the year shows which.
BESIDE = {"BST": {"GMT": 1}, "AST": {"ADT": -4}, "CST": {"CDT": -6}, "PST": {"PDT": -8}, "IST": {"GMT": 1, "IDT": 2}}
# It follows a time of day, and nothing but a year follows it.
ZONE = r"(:\d\d(?:[.]\d+)?(?: ?[AaPp][Mm])?) ?([A-Za-z]{3,5})((?: \d{4})?)$"


def with_offsets(db: DuckDBPyConnection, table: TextTable, rows: str, text: str, where: str) -> str:
    """An expression for the text with +01:00 in place of CET."""
    zone = f"upper(regexp_extract({text}, '{ZONE}', 2))"
    names = sorted(name for (name,) in db.sql(f"SELECT DISTINCT {zone} FROM {rows}").fetchall() if name)
    for name in names:
        if beside := [hours for other, hours in BESIDE.get(name, {}).items() if other in names]:
            table.settle(name, table.spelling(name) or f"utc{beside[0]:+}")
        if name not in HOURS and not table.spelling(name).startswith("utc"):
            fault = "means other hours in different countries" if name in BESIDE else "is unknown"
            example = next(iter(BESIDE.get(name, {"": 1}).values()))
            raise UserError(
                f"{where}: the zone {name!r} {fault}.\n"
                f"Give its distance from UTC, as in --data.spellings '{{{name}: UTC{example:+}}}'."
            )
    cases = (rf"WHEN '{own}' THEN regexp_replace({text}, '{ZONE}', '\1{_offset(table, own)}\3')" for own in names)
    return f"CASE {zone} {' '.join(cases)} ELSE {text} END" if names else text


def _offset(table: TextTable, name: str) -> str:
    if given := re.fullmatch(r"utc([-+])(\d+):?(\d*)", table.spelling(name)):
        return f"{given[1]}{given[2]:0>2}:{given[3]:0>2}"
    return f"{'-' if HOURS[name] < 0 else '+'}{int(abs(HOURS[name])):02}:{round(HOURS[name] % 1 * 60):02}"
