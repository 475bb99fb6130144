"""Several labels in one cell: a list as JSON, Python, NumPy or Postgres writes it, or labels between separators."""

from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables import TextTable, first_row, quoted, tidied

WHOLE, SEPARATORS = "none", "|;,"
BRACKETS = r"(?s)\[.*\]|\{.*\}"
BRACKETS_AND_QUOTES = r"""(?s)[\[{(]\s*[''"].*[\]})]"""
ITEM = r""""(?:[^"\\]|\\.)*"|''(?:[^''\\]|\\.)*''|[^,\s][^,]*"""
UNQUOTED = r"""CASE WHEN item LIKE '"%' AND json_valid(item) THEN item ->> '$'
    WHEN item LIKE '''%''' THEN regexp_replace(item[2:-2], '\\(.)', '\1', 'g')
    WHEN item NOT IN ('null', 'NULL', 'None', 'nan', '<NA>') THEN item END"""


def read_lists(
    db: DuckDBPyConnection, table: TextTable, column: str, separator: str | None, prefix: str
) -> tuple[str | None, str | None]:
    """A table of each `cell` and its list of `names`, or None where the cells are labels; and the separator in use.

    Args:
        separator: what stands between labels, `WHOLE` for nothing, or None to see whether anything does.
        prefix: what each name starts with.
    """
    if separator == WHOLE:
        return None, separator
    cells = TextTable(table.origin).name
    db.execute(f"CREATE TABLE {cells} AS SELECT DISTINCT {quoted(column)} AS cell FROM {table} WHERE cell NOT NULL")
    bracketed, quotes = f"regexp_full_match(cell, '{BRACKETS}')", f"regexp_full_match(cell, '{BRACKETS_AND_QUOTES}')"
    if first_row(db, f"SELECT bool_and({bracketed}) OR bool_or({quotes}) FROM {cells}")[0]:
        # NumPy writes no commas.
        inside = r"if(regexp_full_match(cell, '\[[\d\s]*\]'), regexp_replace(cell, '\s', ',', 'g'), cell)[2:-2]"
        items = f"[{UNQUOTED} FOR item IN regexp_extract_all({inside}, '{ITEM}')]"
        names = f"CASE WHEN {bracketed} OR {quotes} THEN {items} WHEN cell != 'set()' THEN [cell] END"
    elif separator := separator or _separator_in(db, cells, f"{table.origin}: column {column!r}"):
        names = f"string_split(cell, {ConstantExpression(separator)})"
    else:
        return None, None
    names = f"[{ConstantExpression(prefix)} || {tidied('name')} FOR name IN {names}]"
    db.execute(f"CREATE TABLE {cells}_lists AS SELECT cell, list_distinct({names}) AS names FROM {cells}")
    return f"{cells}_lists", separator


def _separator_in(db: DuckDBPyConnection, cells: str, where: str) -> str | None:
    """The parts of a name, as in `Food|Dairy`, keep their places. Most of a list's labels also come first somewhere."""
    for separator in SEPARATORS:
        example, lengths = first_row(
            db,
            f"""SELECT min(cell) FILTER (contains(cell, '{separator}')),
                count(DISTINCT len(string_split(cell, '{separator}'))) FROM {cells}""",
        )
        if not example:
            continue
        (moving,) = first_row(
            db,
            f"""SELECT avg(first::INT) FILTER (later) >= 0.5
            FROM (SELECT trim(part) AS name, bool_or(place = 1) AS first, bool_or(place > 1) AS later
                FROM (SELECT unnest(parts) AS part, generate_subscripts(parts, 1) AS place
                    FROM (SELECT string_split(cell, '{separator}') AS parts FROM {cells}))
                WHERE name != '' GROUP BY name)""",
        )
        if moving and lengths == 1:
            raise UserError(
                f"{where}: {example[:60]!r} could be one label or several.\n"
                f"Give --data.label_separator '{separator}' to split the cells, or {WHOLE} to keep them whole."
            )
        if moving:
            return separator
    return None
