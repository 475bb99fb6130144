"""Several labels in one cell: a list as JSON, Python, NumPy, R or Postgres writes it, or labels between separators."""

from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.layout import NO_LABEL
from streamkit.tables.names import quoted
from streamkit.tables.numbers import COMMA_THOUSANDS
from streamkit.tables.read import TextTable, tidied
from tcmbn_lightning.sources.plain_table import Provenance

WHOLE, IN_BRACKETS, SEPARATORS = "none", "brackets", "|;,"
BRACKETS = r"(?s)\[.*\]|\{.*\}"
BRACKETS_AND_QUOTES = r"""(?s)(?:[\[{(]|c[(])\s*[''"].*[\]})]"""
NESTED = r"""^\[\s*[\[{]|^\{\s*[''"][^''"]*[''"]\s*:"""
ITEM = r""""(?:[^"\\]|\\.)*"|''(?:[^''\\]|\\.)*''|[^,\s][^,]*"""
UNQUOTED = r"""CASE WHEN item LIKE '"%' AND json_valid(item) THEN item ->> '$'
    WHEN item LIKE '''%''' THEN regexp_replace(item[2:-2], '\\(.)', '\1', 'g')
    WHEN item NOT IN ('None', 'NA') THEN item END"""


def read_lists(
    db: DuckDBPyConnection, table: TextTable, column: str, separator: str | None, prefix: str, provenance: Provenance
) -> str | None:
    """A table of each `cell` and its list of `names`, or None where the cells are labels.

    Args:
        separator: what stands between labels, `WHOLE` for nothing, `IN_BRACKETS` for nothing but the commas of a
            list, or None to see whether anything does.
        prefix: what each name starts with.
        provenance: is told of a separator that was found.
    """
    if separator == WHOLE:
        return None
    cells, where = TextTable(table.origin).name, f"{table.origin}: column {column!r}"
    db.execute(f"CREATE TABLE {cells} AS SELECT DISTINCT {quoted(column)} AS cell FROM {table} WHERE cell NOT NULL")
    if not separator and not first_row(db, rf"FROM {cells} WHERE regexp_matches(cell, '[\[{{({SEPARATORS}]')"):
        return None
    bracketed, quotes = f"regexp_full_match(cell, '{BRACKETS}')", f"regexp_full_match(cell, '{BRACKETS_AND_QUOTES}')"
    if first_row(db, f"SELECT 1 FROM {cells} WHERE regexp_matches(cell, '{NESTED}')"):
        raise UserError(f"{where} holds objects, or lists of lists. Give each cell a label or a list of labels.")
    if first_row(db, f"SELECT bool_and({bracketed}) OR bool_or({quotes}) FROM {cells}")[0]:
        bare = r"regexp_replace(regexp_replace(cell, '^c', ''), 'np[.]\w+[(](.*?)[)]', '\1', 'g')"
        # NumPy writes no commas.
        inside = rf"if(regexp_full_match(cell, '\[[\d\s.]*\]'), regexp_replace(cell, '\s', ',', 'g'), {bare})[2:-2]"
        items = f"[{UNQUOTED} FOR item IN regexp_extract_all({inside}, '{ITEM}')]"
        names = f"CASE WHEN {bracketed} OR {quotes} THEN {items} WHEN cell != 'set()' THEN [cell] END"
    elif separator == IN_BRACKETS:
        return None
    elif found := separator or _separator_in(db, cells, where):
        names = f"string_split(cell, {ConstantExpression(found)})"
        if not separator:
            provenance.defaults.setdefault("label_separator", {})[column] = found
            provenance.notes.append(f"{column!r} is split at {found!r}; --data.label_separator {WHOLE} keeps it whole")
    else:
        for mark in SEPARATORS:
            if share := first_row(db, f"SELECT avg(contains(cell, '{mark}')::INT) FROM {cells}")[0]:
                provenance.defaults.setdefault("label_separator", {})[column] = IN_BRACKETS
            if (share or 0) > 0.5:
                provenance.notes.append(f"{column!r} is kept whole; --data.label_separator '{mark}' would split it")
        return None
    names = f"[{ConstantExpression(prefix)} || {tidied('name')} FOR name IN {names} IF name NOT IN ({NO_LABEL})]"
    db.execute(f"CREATE TABLE {cells}_lists AS SELECT cell, list_distinct({names}) AS names FROM {cells}")
    return f"{cells}_lists"


def _separator_in(db: DuckDBPyConnection, cells: str, where: str) -> str | None:
    """The parts of a name, as in `Food|Dairy`, keep their places. Most of a list's labels also come first somewhere."""
    for separator in SEPARATORS:
        example, lengths, are_numbers, has_zeros = first_row(
            db,
            f"""SELECT min(cell) FILTER (contains(cell, '{separator}')),
                count(DISTINCT len(string_split(cell, '{separator}'))),
                bool_and(cell SIMILAR TO '{COMMA_THOUSANDS}') FILTER (contains(cell, '{separator}'))
                    AND bool_or(cell SIMILAR TO '[0-9][0-9]?,.*' OR contains(cell, ',00')),
                bool_or(contains(cell, ',0')) FROM {cells}""",
        )
        if not example or (are_numbers and has_zeros):
            continue
        (moving,) = first_row(
            db,
            f"""SELECT avg(first::INT) FILTER (later) >= 0.5
            FROM (SELECT trim(part) AS name, bool_or(place = 1) AS first, bool_or(place > 1) AS later
                FROM (SELECT unnest(parts) AS part, generate_subscripts(parts, 1) AS place
                    FROM (SELECT string_split(cell, '{separator}') AS parts FROM {cells}))
                WHERE name != '' GROUP BY name)""",
        )
        if moving and (lengths == 1 or are_numbers):
            raise UserError(
                f"{where}: {example[:60]!r} could be one label or several.\n"
                f"Give --data.label_separator '{separator}' to split the cells, or {WHOLE} to keep them whole."
            )
        if moving:
            return separator
    return None
