"""Beside one empty cell, pandas or a spreadsheet saves the id 7 as 7.0. It is still 7."""

import re

ENDING = ".0"
# For SQL too.
WHOLE_AS_FLOAT = re.compile(rf"-?\d+{re.escape(ENDING)}")


def id_key(text: str) -> str:
    """What both spellings share, to match or to hash by. It is no name: it also cuts the version 1.2.0."""
    return text.removesuffix(ENDING)


def plain_id(text: str) -> str:
    return key if (key := id_key(text)) != text and WHOLE_AS_FLOAT.fullmatch(text) else text
