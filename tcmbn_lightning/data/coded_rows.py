"""The plain table's complete rows, one for each label, with numbers in place of its text. Its query runs once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import ConstantExpression, DuckDBPyConnection, DuckDBPyRelation

from streamkit.console import counted
from streamkit.errors import UserError
from streamkit.tables.layout import MISSING, NO_LABEL
from streamkit.tables.splits import SPLIT_NAMES, has_splits
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance

BATCH_ROWS = 2**20
MAX_LABELS = 1_000_000
NO_SPLIT = -1


@dataclass
class CodedRows:
    """`rows` has `sequence`, `time`, `label_id`, `split`, and any further columns of the plain table.

    Entities, labels and categories are numbered in their text's order.
    """

    rows: list[pa.RecordBatch]
    entities: pa.Array
    labels: list[str]
    groups: list[str | None]
    categories: dict[str, list[str]]


def code_rows(db: DuckDBPyConnection, table: PlainTable, with_splits: bool) -> CodedRows:
    """Adds to the provenance's `left_out`."""
    provenance, relation = table.provenance, db.sql(table.query)
    split = "lower(split)" if with_splits and "split" in relation.columns else "NULL::VARCHAR"
    group = '"group"' if "group" in relation.columns else "NULL::VARCHAR"
    groups = {column: str(ConstantExpression(name)) for column, name in table.groups.items()} or {"label": group}
    labels = ", ".join(f"{_label(own, relation)} AS {own}, {group} AS {own}_group" for own, group in groups.items())
    # Taken as a name, a mark for an unknown id would pool strangers into one sequence.
    entity = f"if(entity NOT IN ('NaN', 'nan', {MISSING}), entity, NULL)"
    features = {f"feature{n}": kind for n, kind in enumerate(table.features.values())}
    texts = [name for name, kind in features.items() if kind == "category"]
    numbers = [
        "time",
        *(name for name in ("amount", "measured", *features) if name in relation.columns and name not in texts),
    ]
    further = ", ".join([*(f"{name}::DOUBLE AS {name}" for name in numbers), *texts])
    relation = relation.select(f"{entity} AS entity, {further}, {split} AS split, {labels}")

    parts, memberships, splits = [], [], set()
    for batch in relation.to_arrow_reader(BATCH_ROWS):
        batch = _complete_rows(batch, table, list(groups))
        split_names = batch["split"].dictionary_encode(null_encoding="encode")
        splits.update(found := split_names.dictionary.to_pylist())
        codes = pa.array([SPLIT_NAMES.get(name, NO_SPLIT) for name in found], pa.int8()).take(split_names.indices)
        # Without a copy, the numbers would keep all of the batch's text in memory.
        cells = {name: np.array(batch[name]) for name in numbers} | {"split": codes}
        rows = pa.record_batch(cells | {name: batch[name].dictionary_encode() for name in ("entity", *texts)})
        for part, membership in _labelled(rows, batch, list(groups), table.amount_of):
            parts.append(part)
            memberships.append(membership)
    if not sum(map(len, parts)):
        needs = ", and no negative amount" * ("amount" in numbers)
        why = "; ".join(counted(provenance.left_out)) or "it has no rows"
        raise UserError(
            f"{provenance.origin} is empty of events: {why}. Each row needs an entity, a time and a label{needs}."
        )
    has_splits(sorted(splits, key=str), provenance.origin, "name every file so, or give --data.split_by entity")

    coded = {name: _in_order([part[name].dictionary for part in parts]) for name in ("entity", "label", *texts)}
    if (count := len(coded["label"][0])) > MAX_LABELS:
        raise UserError(
            f"{provenance.origin} has {count:,} different labels, and the limit is {MAX_LABELS:,}. "
            "Give a coarser column as --data.labels."
        )
    for n, part in enumerate(parts):
        codes = {name: places[n].take(part[name].indices) for name, (_, places) in coded.items()}
        cells = {"sequence": codes.pop("entity"), "label_id": codes.pop("label")}
        cells |= {name: own.cast(pa.float64()) for name, own in codes.items()}
        parts[n] = pa.record_batch(cells | {name: part[name] for name in (*numbers, "split")})
    names = {name: coded[name][0].to_pylist() for name in ("label", *texts)}
    label_names = names.pop("label")
    return CodedRows(parts, coded["entity"][0], label_names, _groups_of(label_names, memberships, provenance), names)


def _label(column: str, relation: DuckDBPyRelation) -> str:
    is_text = relation.select(column).types[0].id == "varchar"
    return f"if({column} NOT IN ({NO_LABEL}), {column}, NULL)" if is_text else column


def _complete_rows(batch: pa.RecordBatch, table: PlainTable, label_columns: list[str]) -> pa.RecordBatch:
    """Counts each other row once, by the first thing that it lacks."""
    labelled = [_has_label(batch[column]) for column in label_columns]
    needs = {"an entity": np.asarray(batch["entity"].is_valid()), "a time": np.asarray(batch["time"].is_valid())}
    complete, left_out = np.ones(len(batch), bool), table.provenance.left_out
    for lacks, present in (needs | {"a label": np.any(labelled, axis=0)}).items():
        left_out[f"rows without {lacks}"] += int((complete & ~present).sum())
        complete &= present
    if "amount" in batch.schema.names:
        returns = complete & (np.asarray(batch["amount"]) < 0)
        left_out["returns, which have a negative amount"] += int(returns.sum())
        complete &= ~returns
    for group, present in zip(table.groups.values(), labelled, strict=False):
        left_out[f"empty {group!r} cells, in rows that have other labels"] += int((complete & ~present).sum())
    return batch if complete.all() else batch.filter(complete)


def _has_label(cells: pa.Array) -> np.ndarray:
    if pa.types.is_list(cells.type):
        return np.asarray(pc.list_value_length(cells).fill_null(0)) > 0
    return np.asarray(cells.is_valid())


def _labelled(
    rows: pa.RecordBatch, batch: pa.RecordBatch, columns: list[str], amount_of: str | None
) -> Iterator[tuple[pa.RecordBatch, pa.Table]]:
    """For each label column: `rows` with each of its labels, and its distinct pairs of label and group."""
    for column in columns:
        cells, part = batch[column], rows.append_column("group", batch[f"{column}_group"].dictionary_encode())
        if "amount" in part.schema.names:
            # The labels of one cell share its amount, so that sums by entity stay right.
            sharing = (
                np.asarray(pc.list_value_length(cells).fill_null(1)).clip(1) if pa.types.is_list(cells.type) else 1
            )
            amounts = np.asarray(part["amount"]) / (sharing if amount_of in (None, column) else np.nan)
            part = part.set_column(part.schema.get_field_index("amount"), "amount", pa.array(amounts))
        if pa.types.is_list(cells.type):
            part, cells = part.take(pc.list_parent_indices(cells)), cells.flatten()
        part = part.append_column("label", cells.dictionary_encode())
        part = part.filter(cells.is_valid()) if cells.null_count else part
        pairs = pa.table(part.select(["label", "group"])).drop_null().group_by(["label", "group"]).aggregate([])
        yield part.drop_columns("group"), pairs.cast(pa.schema(dict.fromkeys(["label", "group"], pa.string())))


def _in_order(dictionaries: list[pa.Array]) -> tuple[pa.Array, list[pa.Array]]:
    """All their texts, sorted, and for each dictionary its texts' places there."""
    texts = pa.chunked_array(dictionaries).unique().sort()
    places = pc.index_in(pa.chunked_array(dictionaries), texts).combine_chunks()
    ends = np.cumsum([len(dictionary) for dictionary in dictionaries])
    return texts, [places[end - len(part) : end] for part, end in zip(dictionaries, ends, strict=True)]


def _groups_of(labels: list[str], memberships: list[pa.Table], provenance: Provenance) -> list[str | None]:
    pairs = pa.concat_tables(memberships).group_by(["label", "group"]).aggregate([])
    groups: dict[str, str] = {}
    for label, group in sorted(zip(pairs["label"].to_pylist(), pairs["group"].to_pylist(), strict=True)):
        if groups.setdefault(label, group) != group:
            raise UserError(
                f"{provenance.origin}: label {label!r} is in groups {groups[label]!r} and {group!r}. "
                "Give the two different names, or rename the column `group` if it is not the label's."
            )
    return [groups.get(label) for label in labels]
