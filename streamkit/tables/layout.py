"""What a reader must know of a file beside its columns' names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from duckdb import ConstantExpression

from streamkit.errors import UserError, require
from streamkit.tables.names import column_key, column_names, listed, one_or_list

# What exports and spreadsheets write in an empty cell, as SQL. NA, N/A and None may be real labels.
_EMPTY = r"'NULL', 'null', '#N/A', '<NA>', '\N', '#DIV/0!', '#VALUE!', '#REF!', '#NAME?', '#NUM!', '#NULL!'"
MISSING, NO_LABEL = f"{_EMPTY}, 'None', 'NA', 'N/A', 'n/a'", f"{_EMPTY}, 'NaN', 'nan'"
NO_NUMBER = f"{MISSING}, 'NaN', 'nan', 'NAN', '-nan', 'NaT'"
NO_CODES = "none"
NUMBER = r"[-+]?(\d+[.]?\d*|[.]\d+)([eE][-+]?\d+)?"
OWN_CODE = f"(.+)= *({NUMBER})"
SPELLING = (
    r"(day|month|year) first|decimal comma|thousands (comma|point)|number|utc[-+]\d\d?(:\d\d)?"
    r"|(half )?hours|minutes|hhmm(ss)?|quarter|month|week"
)


@dataclass(frozen=True)
class Layout:
    encoding: str = "utf-8"
    sheet: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    """The names, for a file without a header."""
    missing: list[str] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)
    """By column or zone. Reading adds those that it works out, and a checkpoint keeps them for later files."""
    has_units: ClassVar[bool] = False
    """Whether rows without any number below the header are units, as loggers write them."""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Layout:
        """From a data module's, as they were typed."""
        encoding, sheet, missing = settings.get("encoding") or "utf-8", settings.get("sheet"), settings.get("missing")
        try:
            "".encode(encoding)
        except LookupError as error:
            raise UserError(f"--data.encoding {encoding!r} is unknown. Try cp1252, latin1 or utf-16.") from error
        spellings = {
            column_key(str(key)): column_key(str(own)) for key, own in (settings.get("spellings") or {}).items()
        }
        for name, own in spellings.items():
            expected = "such as day first, month first, year first, decimal comma, thousands comma or UTC+1"
            require(bool(re.fullmatch(SPELLING, own)), f"--data.spellings for {name!r}", own, expected)
        sheets, names = [] if sheet is None else listed(one_or_list(sheet)), column_names(settings.get("columns") or [])
        return cls(encoding, sheets, names, _as_list(missing), spellings)

    def settings(self) -> dict[str, Any]:
        """Plain values that `of` reads back."""
        return {name: (own.copy() if isinstance(own, list | dict) else own) or None for name, own in vars(self).items()}

    @property
    def beside(self) -> Layout:
        """For the tables that go with this one."""
        return replace(self, sheet=[], columns=[])

    def codes(self, is_measured: bool = True) -> list[float]:
        """The numbers that stand for a gap. An id or a time may well be 999, so there only negative ones do."""
        numbers = [float(own) for own in self.missing if re.fullmatch(NUMBER, own)]
        return [own for own in numbers if is_measured or own < 0]

    @property
    def own_codes(self) -> list[tuple[str, float]]:
        """Those of one column or object, given as NAME=99."""
        found = (re.fullmatch(OWN_CODE, own) for own in self.missing)
        return [(column_key(own[1]), float(own[2])) for own in found if own]

    @property
    def words(self) -> list[str]:
        return [own.lower() for own in self.missing if not re.fullmatch(f"(?i){NUMBER}|{OWN_CODE}|{NO_CODES}", own)]

    def is_gap(self, name: str) -> bool:
        """For an id."""
        return name.lower() in self.words or bool(re.fullmatch(NUMBER, name) and float(name) in self.codes(False))

    def emptied(self, text: str, column: str, is_measured: bool) -> str:
        """SQL for the cell, with NULL in a gap."""
        number = f"try_cast(replace(replace({text}, ',', '.'), '−', '-') AS DOUBLE)"
        tests = [f"lower({text}) = {ConstantExpression(own)}" for own in self.words]
        if codes := self.codes(is_measured) + [code for name, code in self.own_codes if name == column_key(column)]:
            tests.append(f"{number} IN ({', '.join(f"'{own!r}'::DOUBLE" for own in codes)})")
        return f"CASE WHEN {' OR '.join(tests)} THEN NULL ELSE {text} END" if tests else text


def with_remembered(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A later file's codes and spellings add to a checkpoint's. An empty list or mapping clears them."""
    both: dict[str, Any] = {}
    if missing := _as_list(given.get("missing")):
        both["missing"] = list(dict.fromkeys(_as_list(stored.get("missing")) + missing))
    if given.get("spellings"):
        both["spellings"] = {**(stored.get("spellings") or {}), **given["spellings"]}
    return both


def _as_list(missing: Any) -> list[str]:
    if isinstance(missing, Mapping):
        missing = [f"{name}={code}" for name, own in missing.items() for code in _as_list(own)]
    found = [] if missing is None else column_names(missing if isinstance(missing, list | tuple) else str(missing))
    return [own.strip().replace("−", "-") for own in found]
