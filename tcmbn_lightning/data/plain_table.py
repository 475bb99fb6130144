"""The plain events table, which every source becomes: one row for each label of an event."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.splits import SPLIT_CASES, has_splits
from streamkit.tables import MISSING, ONE_A_ROW, first_row, read_table
from streamkit.times import parse_times
from tcmbn_lightning.data.events import Events, offsets_of
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.data.splitting import complete_splits

MAX_LABELS = 10_000
MAX_SEQUENCE_EVENTS = 100_000


@dataclass
class PlainTable:
    """`query` gives a numeric `time`, and `entity`, `label`, `group` and `split` as text. Any may be NULL."""

    query: str
    time_unit: str
    origin: str
    """The file or folder, for messages."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Counts by reason, worded to follow the number."""


def read_plain_table(db: DuckDBPyConnection, path: Path, time_format: str | None) -> PlainTable:
    table = read_table(db, path, required=["entity", "time", "label"], optional=["group", "split"])
    return PlainTable(*parse_times(db, table, "time", path, time_format), origin=str(path))


def to_events(db: DuckDBPyConnection, table: PlainTable, split_seed: int) -> tuple[Events, Schema]:
    """Group the rows into events and sequences, whatever their order. Adds to `table.left_out`."""
    _keep_complete_rows(db, table)
    labels, groups = _number_labels(db, table)
    _check_splits(db, table)
    # An id draws the same lot when a spreadsheet has turned 7 into 7.0.
    db.execute(f"""
        CREATE TABLE entities AS
        SELECT entity, (row_number() OVER (ORDER BY entity) - 1)::INTEGER AS sequence,
            md5_number('{split_seed}:' || regexp_replace(entity, '[.]0$', '')) AS lot
        FROM complete GROUP BY entity HAVING min(time) < max(time)""")
    singles = first_row(db, "SELECT count(DISTINCT entity) FROM complete ANTI JOIN entities USING (entity)")[0]
    table.left_out["sequences of one event, which leave nothing to predict"] += singles
    entities = db.sql(
        "SELECT entity, row_number() OVER (ORDER BY lot) AS draw FROM entities ORDER BY sequence"
    ).fetchnumpy()
    if not len(entities["entity"]):
        raise UserError(f"{table.origin}: no entity has events at two different times, so there is nothing to predict.")

    rows = db.sql(f"""
        SELECT sequence, time, label_id, min(CASE split {SPLIT_CASES} ELSE -1 END)::TINYINT AS split
        FROM complete JOIN entities USING (entity) JOIN labels USING (label)
        GROUP BY ALL ORDER BY ALL""").fetchnumpy()
    sequence, times = np.asarray(rows["sequence"]), np.asarray(rows["time"])
    first_rows = np.flatnonzero(np.r_[True, (np.diff(sequence) != 0) | (np.diff(times) != 0)])
    lengths = np.bincount(sequence[first_rows])
    if lengths.max() > MAX_SEQUENCE_EVENTS:
        raise UserError(
            f"{table.origin}: entity {entities['entity'][lengths.argmax()]!r} has {lengths.max():,} events, and the "
            f"limit is {MAX_SEQUENCE_EVENTS:,}. Round the times, or cut it into several entities."
        )
    events = Events(
        entities=np.asarray(entities["entity"]),
        starts=offsets_of(lengths),
        times=times[first_rows],
        splits=complete_splits(np.asarray(rows["split"])[first_rows], lengths, np.asarray(entities["draw"])),
        label_starts=np.append(first_rows, len(times)),
        label_ids=np.asarray(rows["label_id"]),
    )
    return events, Schema(labels, groups, q={}, time_unit=table.time_unit, median_gap=events.median_gap())


def _keep_complete_rows(db: DuckDBPyConnection, table: PlainTable) -> None:
    # Taken as a name, a mark for an unknown id would pool strangers into one sequence.
    db.execute(f"""
        CREATE TABLE checked AS SELECT entity, time, label, "group", lower(split) AS split, CASE
            WHEN entity IS NULL OR entity IN ('NaN', 'nan', {MISSING}) THEN 'an entity'
            WHEN time IS NULL THEN 'a time'
            WHEN label IS NULL THEN 'a label' END AS lacks
        FROM {table.query};
        CREATE VIEW complete AS FROM checked WHERE lacks IS NULL""")
    counts = dict(db.sql("SELECT lacks, count(*) FROM checked GROUP BY ALL ORDER BY ALL").fetchall())
    complete = counts.pop(None, 0)
    table.left_out.update({f"rows without {lacks}": count for lacks, count in counts.items()})
    if not complete:
        why = "; ".join(f"{count:,} {reason}" for reason, count in (+table.left_out).items()) or "it has no rows"
        raise UserError(f"{table.origin} is empty of events: {why}. Each row needs an entity, a time and a label.")


def _number_labels(db: DuckDBPyConnection, table: PlainTable) -> tuple[list[str], list[str | None]]:
    db.execute("""
        CREATE TABLE labels AS
        SELECT label, min("group") AS "group", max("group") AS other,
            (row_number() OVER (ORDER BY label) - 1)::INTEGER AS label_id
        FROM complete GROUP BY label""")
    if (count := first_row(db, "SELECT count(*) FROM labels")[0]) > MAX_LABELS:
        raise UserError(
            f"{table.origin} has {count:,} different labels, and the limit is {MAX_LABELS:,}. "
            "Use coarser labels, such as categories, or leave out the rare ones."
        )
    if clash := first_row(db, 'SELECT label, "group", other FROM labels WHERE "group" != other ORDER BY label'):
        label, group, other = clash
        raise UserError(
            f"{table.origin}: label {label!r} is in groups {group!r} and {other!r}. Give the two different names."
        )
    if _all_lists(db):
        raise UserError(f"{table.origin}: column 'label' holds lists. {ONE_A_ROW}")
    rows = db.sql('SELECT label, "group" FROM labels ORDER BY label').fetchall()
    return [label for label, _ in rows], [group for _, group in rows]


def _all_lists(db: DuckDBPyConnection) -> bool:
    """Whether the labels are what pandas writes to CSV for a column of lists."""
    return first_row(db, r"""SELECT bool_and(regexp_full_match(label, '\[([''"].*)?\]')) FROM labels""")[0]


def _check_splits(db: DuckDBPyConnection, table: PlainTable) -> None:
    found = [name for (name,) in db.sql("SELECT DISTINCT split FROM complete ORDER BY ALL").fetchall()]
    if not has_splits(found, table.origin):
        return
    query = """
        SELECT entity, min(split), max(split) FROM complete
        GROUP BY entity, time HAVING min(split) != max(split) ORDER BY ALL"""
    if clash := first_row(db, query):
        entity, split, other = clash
        raise UserError(
            f"{table.origin}: an event of entity {entity!r} has rows in both {split!r} and {other!r}. "
            "Rows of one entity and time are one event, so give them one split."
        )
