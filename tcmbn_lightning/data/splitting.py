"""Which entities are learned from, and which events train, validate and test."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkit.arrays import Floats, Indices
from streamkit.errors import UserError
from streamkit.tables.database import database
from streamkit.tables.ids import id_key
from streamkit.tables.moments import edge, read_span, shown_moment
from streamkit.tables.splits import Split
from streamkit.tables.times import DAYS
from tcmbn_lightning.data.coded_rows import NO_SPLIT
from tcmbn_lightning.data.ending import without_strays, without_unfinished_period
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.grouping import are_targets
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.periods import Periods, clock_of, horizon_periods, read_as_of
from tcmbn_lightning.sources.source import Reading

Splits = NDArray[np.int8]


def to_learn_from(log: EventLog, reading: Reading, unrounded: Floats | None) -> EventLog:
    """The sequences that there is something to learn from, each event in its split."""
    unit, clock = log.schema.time_unit, None
    horizon = 0 if reading.horizon is None else read_span(reading.horizon, unit)
    if _shares_clock(log, reading):
        as_of = read_as_of("--data.as_of", reading.as_of, unit, reading)
        log = without_strays(log) if as_of is None else log
        log = log if unrounded is None else without_unfinished_period(log, unrounded, horizon, as_of)
        clock = clock_of(log.events.times, as_of, unit, log.provenance.origin)
    end = edge(clock.end, clock.tick) if clock else math.inf
    events = _chosen(log, reading, end, keeps_lone=bool(clock))
    known = log if reading.as_of is None else log.before(end)
    periods: Periods | None
    if clock and horizon:
        periods = horizon_periods(log.events.times, clock.end, reading.as_of is not None, horizon, clock.tick)
        splits = edge(np.array(periods[:2]), clock.tick).searchsorted(events.times, "right").astype(np.int8)
    elif clock and reading.as_of is not None:
        splits = np.where(events.times < end, np.int8(Split.TRAIN), np.int8(Split.TEST))
        periods = Periods(_hold_out_latest(events, splits, Split.VAL, 1 / 4) or clock.end, clock.end, math.inf)
    else:
        splits, periods = _complete_splits(events, reading, is_dated=bool(clock))
    if periods:
        starts = [
            f"{name} from {shown_moment(cut, unit)}"
            for name, cut in zip(("val", "test"), periods, strict=False)
            if cut < math.inf
        ]
        is_asked = clock or reading.split_by == "time"
        log.provenance.notes.append(
            f"split by time{', since the entities are too few' * (not is_asked)}: {', '.join(starts)}"
        )
    schema = replace(known.schema, clock=clock, horizon=horizon)
    whole = replace(known, events=replace(events, splits=splits), schema=schema, periods=periods)
    for target in reading.targets or ():
        if not are_targets(schema.labels, schema.groups, [target]).any():
            raise UserError(
                f"--data.targets {target!r} is no label or group of {log.provenance.origin}, where * stands for "
                f"anything. Its labels are like {schema.labels[0]!r}, and its groups: {schema.group_names or 'none'}."
            )
    return whole.with_only_targets()


def _shares_clock(log: EventLog, reading: Reading) -> bool:
    """Plain numbers often count from each entity's own start, so they share a clock only where the user says so."""
    unit, provenance = log.schema.time_unit, log.provenance
    is_shared = provenance.setting("shared_clock", reading.shared_clock)
    if reading.is_from_a_moment and provenance.defaults.get("shared_clock") is False and not reading.shared_clock:
        raise UserError(
            f"In {provenance.edition} each entity has a clock of its own, so no moment is the same for all.\n"
            "Leave out --data.horizon and --data.as_of, or add --data.shared_clock true."
        )
    return reading.is_from_a_moment or (unit == DAYS if is_shared is None else is_shared)


def _chosen(log: EventLog, reading: Reading, end: float, keeps_lone: bool) -> Events:
    """An entity of one event has no next one, but on a shared clock its silence since then says something."""
    events, provenance = log.events, log.provenance
    if not (events.lengths > 1).any():
        raise UserError(
            f"{provenance.origin}: no entity has events at two different times, so there is nothing to predict."
        )
    several = np.add.reduceat(events.times < end, events.starts[:-1]) > 1
    kept = several | keeps_lone
    provenance.left_out["sequences of one event, which leave nothing to predict"] += int((~kept).sum())
    if (most := provenance.setting("max_entities", reading.max_entities)) and several.sum() > most:
        places = shuffled_places(events.entities, "sample")
        outside = kept & (places > np.sort(places[several])[most - 1])
        provenance.left_out[f"sequences outside a fixed sample of {most:,} (--data.max_entities)"] += int(outside.sum())
        kept &= ~outside
    return events.of_sequences(np.flatnonzero(kept))


def _complete_splits(events: Events, reading: Reading, is_dated: bool) -> tuple[Splits, Periods | None]:
    """Each event's split: 60/20/20, or the table's own with a quarter of train as val if it has none.

    The cut is in time where that is asked for or is the default, or where there are too few entities to share out.
    """
    if reading.split_by == "test":
        return np.full_like(events.splits, Split.TEST), None
    splits, shares, by_time = events.splits.copy(), {}, reading.split_by == "time"
    if splits[0] == NO_SPLIT:
        splits[:], shares[Split.TEST] = Split.TRAIN, 1 / 5
        if is_dated and reading.split_by == "auto":
            by_time = len(np.unique(events.times[replace(events, splits=splits).predicted(Split.TRAIN)])) >= len(Split)
    if not (splits == Split.VAL).any():
        shares[Split.VAL] = 1 / 4
    if shares and not by_time and len(_training_sequences(events, splits)) > len(shares):
        places = shuffled_places(events.entities, reading.split_seed)
        for split, share in shares.items():
            _hold_out_entities(events, splits, places, split, share)
        return splits, None
    cuts = {split: _hold_out_latest(events, splits, split, share) for split, share in shares.items()}
    test, val = (math.inf if (cut := cuts.get(split)) is None else cut for split in (Split.TEST, Split.VAL))
    return splits, Periods(min(val, test), test, math.inf) if min(val, test) < math.inf else None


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
    """Move the training events of the last-drawn training sequences, and of the lone events drawn among them."""
    candidates, held = _training_sequences(events, splits), np.zeros(len(places), bool)
    held[candidates[np.argsort(-places[candidates])[: max(1, round(share * len(candidates)))]]] = True
    held |= (events.lengths == 1) & (places > places[held].min())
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
