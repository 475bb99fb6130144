"""A filter on rows, such as `units > 0 and store != 'test'`.

Checkpoints store it, so its text is never run: it is parsed, and only its comparisons are written out as SQL.
"""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.kinds import kind_in, typed
from streamkit.tables.layout import MISSING, NO_LABEL
from streamkit.tables.names import quoted
from streamkit.tables.read import TextTable, tidied
from streamkit.tables.time_parts import clock_seconds
from streamkit.tables.times import DAYS, read_time

Comparison = tuple[ast.expr, type, ast.expr]
LONGEST, EXACT = 10_000, "DECIMAL(38, 9)"
OPERATORS: dict[type, str] = {ast.Eq: "=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
OPPOSITES: dict[type, type] = {ast.NotEq: ast.Eq, ast.NotIn: ast.In, ast.IsNot: ast.Is}
SPELLINGS = {"=": "==", "<>": "!=", "null": "None", "none": "None", "true": "True", "false": "False"}
SPELLINGS |= {word: word for word in ("and", "or", "not", "in", "is")}
TOKENS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]+`|[<>=!]+|\d[\d.]*(?:[eE][-+]?\d+)?|[^\W\d][\w.]*""")
RULES = (
    "It may compare columns with each other or with values by ==, !=, <, <=, >, >=, in and is null, joined by and, or "
    "and not, as in \"units > 0 and store != 'test'\". Text goes in quotes, and a name with spaces in `backticks`."
)


class Where:
    def __init__(self, text: str) -> None:
        self._text, self.columns = text, list[str]()
        try:
            self._tree = ast.parse(TOKENS.sub(self._as_python, text).strip() * (len(text) <= LONGEST), mode="eval").body
            list(self._comparisons(self._tree))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise UserError(f"--data.where {text[:200]!r} is no filter.\n{RULES}") from error

    def apply(self, db: DuckDBPyConnection, table: TextTable, time_format: str | None) -> int:
        """Delete the other rows, and count them. An empty cell equals nothing, and is neither less nor more."""

        def condition(node: ast.expr) -> str:
            match node:
                case ast.BoolOp(operator, parts):
                    return f"({f' {type(operator).__name__} '.join(map(condition, parts))})"
                case ast.UnaryOp(_, part):
                    return f"(NOT {condition(part)})"
            return f"({' AND '.join(self._sql(db, table, own, time_format) for own in self._comparisons(node))})"

        kept = condition(self._tree)
        (dropped,) = db.execute(f"DELETE FROM {table} AS rows WHERE NOT {kept}").fetchall()[0]
        if dropped and not first_row(db, f"FROM {table}"):
            raise UserError(f"--data.where {self._text!r} keeps none of the {dropped:,} rows of {table.origin}.")
        return dropped

    def _as_python(self, token: re.Match) -> str:
        word = token[0]
        if word[0] in "'\"":
            return repr(word[1:-1])
        if word.lower() in SPELLINGS or not (word[0] in "`_" or word[0].isalpha()):
            return SPELLINGS.get(word.lower(), word)
        self.columns.append(word.strip("`"))
        return f"_{len(self.columns) - 1}"

    def _comparisons(self, node: ast.expr) -> Iterator[Comparison]:
        """Raises a ValueError at anything else."""
        match node:
            case ast.BoolOp(_, parts):
                for part in parts:
                    yield from self._comparisons(part)
            case ast.UnaryOp(ast.Not(), part):
                yield from self._comparisons(part)
            case ast.Compare(first, operators, others):
                for operator, (left, right) in zip(map(type, operators), pairwise([first, *others]), strict=True):
                    plain, values = OPPOSITES.get(operator, operator), _values(left) + _values(right)
                    is_column = [isinstance(side, ast.Name) for side in (left, right)]
                    one_value = len(values) <= 1 and any(is_column)
                    fits: dict[type, bool] = {ast.In: is_column == [True, False], ast.Is: is_column[0] and one_value}
                    if not fits.get(plain, one_value) or (None in values and plain not in (ast.Eq, ast.Is)):
                        raise ValueError(operator)
                    yield left, operator, right
            case _:
                raise ValueError(node)

    def _sql(self, db: DuckDBPyConnection, table: TextTable, comparison: Comparison, time_format: str | None) -> str:
        left, operator, right = comparison
        plain, values = OPPOSITES.get(operator, operator), _values(left) + _values(right)
        names = [self.columns[int(side.id[1:])] for side in (left, right) if isinstance(side, ast.Name)]
        if values == [None]:
            test = f"coalesce(rows.{quoted(names[0])} IN ({MISSING}, {NO_LABEL}), true)"
        else:
            operands = _operands(db, table, names, values, plain not in (ast.Eq, ast.In, ast.Is), time_format)
            first, *others = operands if isinstance(left, ast.Name) else operands[::-1]
            test = f"{first} {OPERATORS.get(plain, 'IN')} ({', '.join(others)})"
        return f"{'NOT ' * (plain is not operator)}coalesce({test}, false)"


def _operands(
    db: DuckDBPyConnection, table: TextTable, names: list[str], values: list[Any], orders: bool, time_format: str | None
) -> list[str]:
    """The columns and then the values, as SQL of one type."""
    texts, kinds = [f"rows.{quoted(name)}" for name in names], {kind_in(db, table, name) for name in names}
    are_numbers = bool(values) and not any(isinstance(value, str) for value in values)
    if all(_holds_clocks(db, table, name) for name in names):
        clocks = [clock_seconds(str(ConstantExpression(str(own)))) for own in values]
        if clocks and None in first_row(db, f"SELECT {', '.join(clocks)}"):
            raise UserError(f"In --data.where, {names[0]!r} holds times of day. Compare it with one, such as '12:00'.")
        return [*map(clock_seconds, texts), *clocks]
    if kinds == {"date"}:
        days = [f"'{read_time(f'In --data.where, {names[0]!r}', own, DAYS, time_format)!r}'::DOUBLE" for own in values]
        return [
            f"round({own}, 8)" for own in [typed(db, table, name, "date", time_format).cell for name in names] + days
        ]
    if are_numbers and not orders and (kinds != {"number"} or max(map(abs, values)) >= 2**53):
        # Codes, flags and long ids, which a float would round.
        exact = f"coalesce(try_cast({texts[0]} AS {EXACT}), try_cast({texts[0]} AS BOOLEAN)::INT)"
        return [exact, *(f"try_cast('{value + 0!r}' AS {EXACT})" for value in values)]
    if are_numbers or (kinds == {"number"} and (orders or not values)):
        numbers = [f"try_cast({ConstantExpression(str(own + 0 if are_numbers else own))} AS DOUBLE)" for own in values]
        return [typed(db, table, name, "number", None).cell for name in names] + numbers
    spelled = texts + [tidied(str(ConstantExpression(str(value)))) for value in values]
    return [rf"regexp_replace({own}, '^(-?\d+)[.]0$', '\1')" for own in spelled]


def _holds_clocks(db: DuckDBPyConnection, table: TextTable, column: str) -> bool:
    cells = f"SELECT {quoted(column)} AS cell FROM {table} WHERE cell NOT IN ({MISSING}) LIMIT 100"
    return bool(
        first_row(db, f"SELECT bool_and({clock_seconds('cell')} NOT NULL AND length(cell) < 16) FROM ({cells})")[0]
    )


def _values(node: ast.expr) -> list[str | float | None]:
    """A column has none."""
    if isinstance(node, ast.Name):
        return []
    values = list(map(ast.literal_eval, node.elts if isinstance(node, ast.List | ast.Tuple) else [node]))
    if not values or not all(isinstance(value, str | int | float | None) for value in values):
        raise ValueError(values)
    return values
