"""Which events train, validate and test."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkit.arrays import Indices
from streamkit.tables.ids import id_key
from streamkit.tables.read import database
from streamkit.tables.splits import Split
from streamkit.tables.times import shown_times
from tcmbn_lightning.data.coded_rows import NO_SPLIT
from tcmbn_lightning.data.events import Events

Splits = NDArray[np.int8]


def complete_splits(events: Events, time_unit: str, split_by: str | None, seed: int) -> tuple[Splits, list[str]]:
    """Each event's split, and notes: 60/20/20, or the table's own with a quarter of train as val if it has none.

    The cut is in time where that is asked for, or where there are too few entities to give each split one.
    """
    if split_by == "test":
        return np.full_like(events.splits, Split.TEST), []
    splits, shares, by_time = events.splits.copy(), {}, split_by == "time"
    if splits[0] == NO_SPLIT:
        splits[:], shares[Split.TEST] = Split.TRAIN, 1 / 5
    if not (splits == Split.VAL).any():
        shares[Split.VAL] = 1 / 4
    if shares and not by_time and len(_training_sequences(events, splits)) > len(shares):
        places = shuffled_places(events.entities, seed)
        for split, share in shares.items():
            _hold_out_entities(events, splits, places, split, share)
        return splits, []
    notes: list[str] = []
    for split, share in shares.items():
        if (cut := _hold_out_latest(events, splits, split, share)) is not None:
            notes.insert(0, f"{split.name.lower()} from {shown_times([cut], time_unit)[0]}")
    reason = "" if by_time else ", since the entities are too few"
    return splits, [f"split by time{reason}: {', '.join(notes)}"] if notes else []


def shuffled_places(entities: NDArray[np.object_], seed: int | str) -> Indices:
    """Each entity's place, from 1, in a shuffle that depends only on the ids and the seed."""
    with database() as db:
        keys = pa.array(map(id_key, entities), pa.string())
        db.register("entities", pa.table({"id": keys, "number": np.arange(len(entities))}))
        order = f"md5_number('{seed}:' || id), number"
        query = f"SELECT row_number() OVER (ORDER BY {order}) AS place FROM entities ORDER BY number"
        return np.asarray(db.sql(query).fetchnumpy()["place"])


def _training_sequences(events: Events, splits: Splits) -> Indices:
    return np.flatnonzero(np.add.reduceat(splits == Split.TRAIN, events.starts[:-1]) > 1)


def _hold_out_entities(events: Events, splits: Splits, places: Indices, split: Split, share: float) -> None:
    """Move the training events of the last-drawn training sequences."""
    candidates, held = _training_sequences(events, splits), np.zeros(len(places), bool)
    held[candidates[np.argsort(-places[candidates])[: max(1, round(share * len(candidates)))]]] = True
    splits[(splits == Split.TRAIN) & np.repeat(held, events.lengths)] = split


def _hold_out_latest(events: Events, splits: Splits, split: Split, share: float) -> float | None:
    """Move all the training events from one moment on, and return it. Each earlier split keeps a moment of its own."""
    predicted = replace(events, splits=splits).predicted(Split.TRAIN)
    moments, counts = np.unique(events.times[predicted], return_counts=True)
    if len(moments) <= split.value:
        return None
    place = np.searchsorted(np.cumsum(counts), round((1 - share) * counts.sum()), side="right")
    cut = moments[np.clip(place, split.value, len(moments) - 1)]
    splits[(splits == Split.TRAIN) & (events.times >= cut)] = split
    return float(cut)
