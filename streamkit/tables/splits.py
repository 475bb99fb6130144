"""The `split` column that any table may have."""

from collections.abc import Iterable
from enum import IntEnum

from streamkit.errors import UserError


class Split(IntEnum):
    TRAIN = 0
    VAL = 1
    TEST = 2


SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], Split.TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], Split.VAL),
    **dict.fromkeys(["test", "testing"], Split.TEST),
}


def has_splits(found: Iterable[str | None], origin: str, fix: str = "drop the column") -> bool:
    """Whether the column is filled in, given its distinct cells in lower case. One that is unclear is refused."""
    found = list(found)
    if not any(found):
        return False
    if unknown := [name for name in found if name not in SPLIT_NAMES]:
        cell = repr(unknown[0]) if unknown[0] else "an empty cell"
        raise UserError(f"{origin}: column 'split' holds {cell}. Mark every row train, val or test, or {fix}.")
    return True
