"""Ids and names that are one, or look it."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Beside one empty cell, pandas or a spreadsheet saves the id 7 as 7.0. It is still 7.
ENDING = ".0"
# For SQL too.
WHOLE_AS_FLOAT = re.compile(rf"-?\d+{re.escape(ENDING)}")


def id_key(text: str) -> str:
    """What both spellings share, to match or to hash by. It is no name: it also cuts the version 1.2.0."""
    return text.removesuffix(ENDING)


def plain_id(text: str) -> str:
    return key if (key := id_key(text)) != text and WHOLE_AS_FLOAT.fullmatch(text) else text


def look_alikes(names: Sequence[str] | np.ndarray) -> list[list[str]]:
    """The groups that differ only in letter case, in spaces, or in a full stop or the like at the end."""
    keys = pc.utf8_lower(pc.utf8_rtrim(pc.utf8_normalize(pa.array(names, pa.string()), "NFKC"), ".,;:!"))
    numbers = np.asarray(pc.replace_substring(keys, " ", "").dictionary_encode().indices)
    groups: dict[int, list[str]] = {}
    for place in np.flatnonzero(np.bincount(numbers)[numbers] > 1).tolist():
        groups.setdefault(numbers[place], []).append(names[place])
    return list(groups.values())
