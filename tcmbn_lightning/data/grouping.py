"""Coded rows in any order, grouped into events and sequences, with what else they know."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from streamkit.arrays import Flags, Floats, Indices, offsets_of
from streamkit.errors import UserError
from streamkit.tables.database import database
from streamkit.tables.ids import id_key
from streamkit.tables.splits import Split
from streamkit.tables.times import DAYS
from tcmbn_lightning.data.coded_rows import BATCH_ROWS, CodedRows
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.facts import Facts, Found, Side, Term, of_column, of_frame, timeless
from tcmbn_lightning.sources.plain_table import Attributes, PlainTable

# DuckDB spills to a temporary folder past this, and each thread needs its share.
DATABASE = {"memory_limit": "1800MB", "threads": str(min(pa.cpu_count(), 4))}
OTHER_LABELS, LARGEST_AMOUNT = "other labels", 1e32
# Fewer may simply be new, as when one customer is served.
FEWEST_UNMATCHED = 5
# In days: about the year 4700.
NEVER = 10**6


def to_events(coded: CodedRows, table: PlainTable, targets: Sequence[str] | None) -> Events:
    """Uses up `coded.rows`."""
    rows = _sorted_columns(coded.rows)
    sequence, times, label_ids, splits = map(rows.pop, ("sequence", "time", "label_id", "split"))
    entities = coded.entities.to_numpy(zero_copy_only=False)
    events, first, distinct = grouped(entities, sequence, times, label_ids, splits)
    if len(clashes := np.flatnonzero(~first[1:] & (splits[1:] != splits[:-1]))):
        split, other = sorted(Split(code).name.lower() for code in splits[clashes[0] :][:2])
        raise UserError(
            f"{table.provenance.origin}: an event of entity {entities[sequence[clashes[0]]]!r} has rows in both "
            f"{split!r} and {other!r}. Rows of one entity and time are one event, so give them one split."
        )
    if "amount" in rows:
        sums, counts = _sums(rows.pop("amount"), distinct)
        if sums.max() > LARGEST_AMOUNT:
            raise UserError(
                f"{table.provenance.origin} has an amount of {sums.max():.3g}, and the limit is {LARGEST_AMOUNT:g}. "
                "Give a larger unit."
            )
        events = replace(events, amounts=np.where(counts, sums, np.nan).astype(np.float32))
    if not (rows or targets or table.of_entities):
        return events
    places = first.cumsum() - 1
    found = [
        of_column(name, kind, places, rows.pop(f"feature{n}"), coded.categories.get(f"feature{n}", ()))
        for n, (name, kind) in enumerate(table.features.items())
    ]
    measured = _sums(rows["measured"], distinct) if "measured" in rows else None
    found += _of_labels(places[distinct], events.label_ids, coded, targets, measured)
    of_entities, ends = _of_entities(events, table)
    return replace(
        events, side=Side(Facts.of(found, events.starts, events.times), of_entities, ends, np.arange(len(ends)))
    )


def grouped(
    entities: np.ndarray, sequence: Indices, times: Floats, label_ids: np.ndarray, splits: np.ndarray
) -> tuple[Events, Flags, Flags]:
    """Sorted rows as events; the rows that start an event; and those that start one of its labels."""
    first = np.append(True, (sequence[1:] != sequence[:-1]) | (times[1:] != times[:-1]))
    distinct = first | np.append(True, label_ids[1:] != label_ids[:-1])
    starts, label_starts = offsets_of(np.bincount(sequence[first])), np.flatnonzero(np.append(first[distinct], True))
    return Events(entities, starts, times[first], splits[first], label_starts, label_ids[distinct]), first, distinct


def are_targets(labels: Sequence[str], groups: Sequence[str | None], targets: Sequence[str] | None) -> Flags:
    """A target is a label or a group, in any letter case, where * stands for anything."""
    pattern = re.compile("|".join(re.escape(own).replace(r"\*", ".*") for own in targets or "*"), re.I | re.S)
    return np.array([any(map(pattern.fullmatch, filter(None, own))) for own in zip(labels, groups, strict=True)], bool)


def places_in(listed: pd.Index, ids: Sequence[str] | np.ndarray) -> Indices:
    """Each id's row, or -1."""
    rows = pd.Series(np.arange(len(listed)), list(map(id_key, listed)))
    return rows[~rows.index.duplicated()].reindex(list(map(id_key, ids)), fill_value=-1).to_numpy(np.int64)


def matched_places(table: Attributes, ids: Sequence[str] | np.ndarray, what: str, events: PlainTable) -> Indices:
    """Says how many are missing. A table that matches none of several is refused."""
    places, provenance = places_in(table.features.index, ids), events.provenance
    if len(missing := np.flatnonzero(places < 0)) == len(ids) >= FEWEST_UNMATCHED:
        raise UserError(
            f"{table.origin} has none of the {what} in {provenance.origin}: its ids are like "
            f"{next(iter(table.features.index), '')!r}, and theirs like {ids[0]!r}.\nSpell the ids alike in both."
        )
    if len(missing):
        provenance.gaps.append(
            f"{len(missing):,} of {len(ids):,} {what} have no row in {table.origin}, such as {ids[missing[0]]!r}"
        )
    return places


def _sums(cells: Floats, firsts: Flags) -> tuple[Floats, Indices]:
    """Of the cells that are filled in each run, and their number."""
    starts, filled = np.flatnonzero(firsts), ~np.isnan(cells)
    return np.add.reduceat(np.where(filled, cells, 0), starts), np.add.reduceat(filled, starts, dtype=np.int64)


def _of_labels(
    places: Indices,
    label_ids: np.ndarray,
    coded: CodedRows,
    targets: Sequence[str] | None,
    measured: tuple[Floats, Indices] | None,
) -> Iterator[Found]:
    """Each label that is no target, and each one's value."""
    names = [(group or OTHER_LABELS, label) for group, label in zip(coded.groups, coded.labels, strict=True)]
    if targets:
        others = ~are_targets(coded.labels, coded.groups, targets)[label_ids]
        terms = [Term(feature, "category", label) for feature, label in names]
        yield Found(places[others], label_ids[others], np.ones(others.sum()), terms)
    if measured:
        known, terms = (
            (measured[1] > 0) & np.isfinite(measured[0]),
            [Term(own, "number", label) for own, label in names],
        )
        yield Found(places[known], label_ids[known], measured[0][known] / measured[1][known], terms)


def _of_entities(events: Events, plain: PlainTable) -> tuple[Facts, Floats]:
    """An end before the entity's first event, or thousands of years away, stands for none."""
    entities = events.entities
    if not (table := plain.of_entities):
        return timeless([], len(entities)), np.full(len(entities), np.inf)
    features = table.features.reset_index(drop=True).reindex(matched_places(table, entities, "entities", plain))
    listed = pd.Series(dtype=float) if table.special is None else table.special
    ends = np.append(listed.to_numpy(float), np.nan)[places_in(listed.index, entities)]
    is_dated = plain.time_unit == DAYS
    if (is_early := ends < events.times[events.starts[:-1]] - is_dated).any():
        plain.provenance.gaps.append(f"ends before the entity's first event are taken as none: {is_early.sum():,}")
    ends[is_early | np.isnan(ends) | (is_dated & (ends > NEVER))] = np.inf
    return timeless(of_frame(features, table.kinds), len(entities)), ends


def _sorted_columns(rows: list[pa.RecordBatch]) -> dict[str, np.ndarray]:
    """The rows pass through the sort a batch at a time, so that they are never in memory twice."""
    schema, total, start = rows[0].schema, sum(map(len, rows)), 0
    columns = {field.name: np.empty(total, field.type.to_pandas_dtype()) for field in schema}
    with database(**DATABASE | {"memory_limit": "1200MB"}) as db:
        unsorted = db.from_arrow(pa.RecordBatchReader.from_batches(schema, (rows.pop() for _ in range(len(rows)))))
        for batch in unsorted.order("sequence, time, label_id").to_arrow_reader(BATCH_ROWS):
            for name, column in columns.items():
                column[start : start + len(batch)] = batch[name]
            start += len(batch)
    return columns
