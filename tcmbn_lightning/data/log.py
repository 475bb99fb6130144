"""A source's events with all its labels, as the cache keeps them."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamkit.arrays import Indices, offsets_of
from streamkit.errors import UserError
from streamkit.tables.ids import id_key
from streamkit.tables.read import database
from streamkit.tables.splits import Split
from tcmbn_lightning.data.coded_rows import BATCH_ROWS, CodedRows
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.periods import Periods
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance

MAX_LABELS = 10_000
MAX_SEQUENCE_EVENTS = 2_000_000
# DuckDB spills to a temporary folder past this, and each thread needs its share.
DATABASE = {"memory_limit": "1800MB", "threads": str(min(pa.cpu_count(), 4))}


@dataclass(frozen=True)
class EventLog:
    events: Events
    schema: Schema
    label_counts: Indices
    """How many of the table's events hold each label, before any as-of moment."""
    provenance: Provenance
    periods: Periods | None = None
    """Where it is split by time."""

    def before(self, moment: float) -> EventLog:
        events = self.events.before(moment)
        counts = np.bincount(events.label_ids, minlength=len(self.label_counts))
        return replace(
            self, events=events, label_counts=counts, schema=replace(self.schema, median_gap=events.median_gap())
        )

    def common_labels(self, least: int, most: int | None) -> list[int]:
        """The labels of at least so many events, and of those the most frequent."""
        ranked = np.argsort(-self.label_counts, kind="stable")[: most or None]
        chosen = np.sort(ranked[self.label_counts[ranked] >= max(least, 1)])
        if not len(chosen):
            raise UserError(
                f"No label is in {least:,} events of {self.provenance.origin}: the most frequent is in "
                f"{self.label_counts.max():,}. Lower --data.min_label_count."
            )
        if len(chosen) > MAX_LABELS:
            raise UserError(
                f"{self.provenance.origin} has {len(chosen):,} different labels, and the limit is {MAX_LABELS:,}. "
                "Use coarser labels, or leave out the rare ones with --data.max_labels or --data.min_label_count."
            )
        return chosen.tolist()

    def spelled_as(self, known: list[str]) -> EventLog:
        """Beside one empty cell, pandas turns the label 7 into 7.0. Each takes the spelling that is known."""
        own = set(self.schema.labels)
        spellings = {id_key(name): name for name in known if name not in own}
        unknown = own - set(known)
        labels = [spellings.get(id_key(name), name) if name in unknown else name for name in self.schema.labels]
        return replace(self, schema=replace(self.schema, labels=labels))

    def packed(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays = vars(self.events) | {"label_counts": self.label_counts}
        facts = {"entities": arrays.pop("entities").tolist(), "schema": asdict(self.schema), "periods": self.periods}
        return arrays, facts | {"provenance": vars(self.provenance)}

    @classmethod
    def unpacked(cls, arrays: dict[str, Any], facts: dict[str, Any]) -> EventLog:
        label_counts, provenance = arrays.pop("label_counts"), Provenance(**facts["provenance"])
        provenance.left_out = Counter(provenance.left_out)
        events = Events(entities=np.array(facts["entities"], object), **arrays)
        return cls(
            events,
            Schema.of(facts["schema"]),
            label_counts,
            provenance,
            facts["periods"] and Periods(*facts["periods"]),
        )


def to_log(coded: CodedRows, table: PlainTable) -> EventLog:
    """Group the rows into events and sequences, whatever their order. Uses up `coded.rows`."""
    events = _to_events(coded, table.provenance.origin)
    if (lengths := events.lengths).max() > MAX_SEQUENCE_EVENTS:
        raise UserError(
            f"{table.provenance.origin}: entity {events.entities[lengths.argmax()]!r} has {lengths.max():,} events, "
            f"and the limit is {MAX_SEQUENCE_EVENTS:,}. Give --data.resolution, or cut it into several entities."
        )
    schema = Schema(coded.labels, coded.groups, q={}, time_unit=table.time_unit, median_gap=events.median_gap())
    return EventLog(events, schema, np.bincount(events.label_ids, minlength=len(coded.labels)), table.provenance)


def _to_events(coded: CodedRows, origin: str) -> Events:
    sequence, times, label_ids, splits = _sorted_columns(coded.rows)
    entities = coded.entities.to_numpy(zero_copy_only=False)
    same_event = np.r_[False, (sequence[1:] == sequence[:-1]) & (times[1:] == times[:-1])]
    if len(clashes := np.flatnonzero(same_event[1:] & (splits[1:] != splits[:-1]))):
        split, other = sorted(Split(code).name.lower() for code in splits[clashes[0] :][:2])
        raise UserError(
            f"{origin}: an event of entity {entities[sequence[clashes[0]]]!r} has rows in both {split!r} and "
            f"{other!r}. Rows of one entity and time are one event, so give them one split."
        )
    distinct = ~(same_event & np.r_[False, label_ids[1:] == label_ids[:-1]])
    first = ~same_event
    starts, label_starts = offsets_of(np.bincount(sequence[first])), np.flatnonzero(np.append(first[distinct], True))
    return Events(entities, starts, times[first], splits[first], label_starts, label_ids[distinct])


def _sorted_columns(rows: list[pa.RecordBatch]) -> list[np.ndarray]:
    """The rows pass through the sort a batch at a time, so that they are never in memory twice."""
    names, schema, total = ["sequence", "time", "label_id", "split"], rows[0].schema, sum(map(len, rows))
    columns, start = [np.empty(total, schema.field(name).type.to_pandas_dtype()) for name in names], 0
    with database(**DATABASE | {"memory_limit": "1200MB"}) as db:
        unsorted = db.from_arrow(pa.RecordBatchReader.from_batches(schema, (rows.pop() for _ in range(len(rows)))))
        for batch in unsorted.order("sequence, time, label_id").to_arrow_reader(BATCH_ROWS):
            for name, column in zip(names, columns, strict=True):
                column[start : start + len(batch)] = batch[name]
            start += len(batch)
    return columns
