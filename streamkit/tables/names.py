"""Columns' names, as users type them and as SQL needs them."""

import re
from collections.abc import Sequence
from typing import Any

# The queries' own.
RESERVED = "rowid", "source_row"


def column_key(name: str) -> str:
    return name.strip().casefold()


def column_names(given: str | Sequence[Any]) -> list[str]:
    """A list of columns as it is typed: [a, b] or a,b."""
    if not isinstance(given, str):
        return list(map(str, given))
    inside = re.sub(r"^\s*\[(.*)\]\s*$", r"\1", given)
    return [name for cell in re.findall(r"""'[^']*'|"[^"]*"|[^,\s][^,]*""", inside) if (name := cell.strip(" '\""))]


def one_or_list(given: Any) -> str | list[str]:
    """For a setting that is usually one name, which may hold a comma: only brackets make it a list."""
    is_list = isinstance(given, list | tuple) or re.fullmatch(r"\s*\[.*\]\s*", str(given))
    return column_names(given) if is_list else str(given)


def listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """A * stands for any text."""
    shape = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.IGNORECASE | re.DOTALL)
    return list(filter(shape.fullmatch, names))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + " " * (name.casefold() in RESERVED) + '"'
