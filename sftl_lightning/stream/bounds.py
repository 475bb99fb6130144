"""The range that each entry's answer is kept in."""

import numpy as np

from sftl_lightning.inference.settings import Bounds
from sftl_lightning.stream.entries import Entries, object_name
from streamkit.arrays import Flags, Floats
from streamkit.errors import UserError


def entry_bounds(given: Bounds, entries: Entries, unsigned: Flags) -> tuple[Floats, Floats]:
    """A given lower bound takes the place of the 0 under entries that are `unsigned`."""
    lows, highs = np.full((2, len(entries)), np.nan)
    for name, pair in given.items() if isinstance(given, dict) else [(None, given)] if given else []:
        rows = slice(None) if name is None else _have_object(entries, object_name(name))
        low, high = np.array(pair, float)
        lows[rows], highs[rows] = np.fmax(lows[rows], low), np.fmin(highs[rows], high)
    return np.where(np.isnan(lows), np.where(unsigned, 0, -np.inf), lows), np.where(np.isnan(highs), np.inf, highs)


def _have_object(entries: Entries, name: str) -> Flags:
    by_mode = zip(entries.names.values(), entries.records["codes"].T, strict=True)
    return np.any([(names == name)[codes] for names, codes in by_mode], axis=0)


def check_bounds(given: Bounds, head: Entries) -> None:
    """A misspelled name would bound nothing."""
    for name in given if isinstance(given, dict) else ():
        if not any(object_name(name) in names for names in head.names.values()):
            example = min(head.names.values(), key=len)[0]
            raise UserError(f"model.bounds names {name!r}, which is not an object of the table. One is {example!r}.")
