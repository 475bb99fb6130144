"""Which events train, validate and test."""

import numpy as np
from numpy.typing import NDArray

from streamkit.splits import Split
from tcmbn_lightning.data.events import Indices, offsets_of


def complete_splits(given: NDArray[np.int8], lengths: Indices, draws: Indices) -> NDArray[np.int8]:
    """Each event's split: 60/20/20 by entity, or the table's own, with a quarter of train as val if it has none.

    Args:
        given: the table's split for each event, or -1 throughout.
        lengths: each sequence's number of events.
        draws: each sequence's place in a seeded shuffle.
    """
    splits = given.copy()
    if given[0] < 0:
        splits[:] = Split.TRAIN
        _hold_out(splits, lengths, draws, Split.TEST, share=1 / 5)
    if not (splits == Split.VAL).any():
        _hold_out(splits, lengths, draws, Split.VAL, share=1 / 4)
    return splits


def _hold_out(splits: NDArray[np.int8], lengths: Indices, draws: Indices, split: Split, share: float) -> None:
    """Move the training events of the last-drawn training sequences, leaving at least one sequence to train on."""
    training = splits == Split.TRAIN
    candidates = np.flatnonzero(np.add.reduceat(training, offsets_of(lengths)[:-1]) > 1)
    count = max(1, round(share * len(candidates))) if len(candidates) > 1 else 0
    held = np.zeros(len(lengths), bool)
    held[candidates[np.argsort(-draws[candidates])[:count]]] = True
    splits[training & np.repeat(held, lengths)] = split
