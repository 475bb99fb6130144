"""A log's events under one numbering of the labels: the log's own, or a trained model's."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from streamkit.tables.times import AS_GIVEN
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples, predicting
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.sources.plain_table import Provenance

MAX_GAP_RATIO, FEWEST_GAPS = 500, 10


@dataclass(frozen=True)
class Dataset:
    events: Events
    schema: Schema
    provenance: Provenance
    left_out: Counter[str]
    """The log's counts, and those of the rows whose label is not among these."""
    not_scored: int = 0
    """So many held-out events were learned from, and now count as training events."""
    maybe_learned: int = 0
    """Of so many others that cannot be told."""

    def examples(self, split: Split) -> Examples:
        return predicting(self.events, self.events.predicted(split))


def with_common_labels(log: EventLog, least: int, most: int | None) -> Dataset:
    """With the rates and the gap of its own training split."""
    common = log.common_labels(least, most)
    too_rare = np.delete(log.label_counts, common).max(initial=0) < least
    setting = "--data.min_label_count" if too_rare else "--data.max_labels"
    labels, groups = [log.schema.labels[m] for m in common], [log.schema.groups[m] for m in common]
    reason = f"rows of the {len(log.schema.labels) - len(labels):,} rarest labels ({setting})"
    own = _with_labels(log, replace(log.schema, labels=labels, groups=groups), reason)
    rates, gaps = own.events.training_rates(len(labels)), own.events.gaps_before(own.events.training_sample())
    gap = np.median(gaps) if len(gaps) else 1
    schema = replace(own.schema, rates=rates.astype(np.float32).tolist(), training_gap=float(np.float32(gap)))
    return replace(own, schema=schema)


def with_labels_of(trained: Schema, log: EventLog, own: Dataset, training: bool) -> Dataset:
    """Scoring leaves out the labels that the model never saw; training cannot."""
    if own.schema.labels == trained.labels:
        return replace(own, schema=replace(trained, groups=own.schema.groups))
    respelled, common, known = log.spelled_as(trained.labels), set(own.schema.labels), set(trained.labels)
    names = respelled.schema.labels
    counts = dict(zip(names, log.label_counts, strict=True))
    unknown = [name for name, was in zip(names, log.schema.labels, strict=True) if was in common and name not in known]
    if unknown and (training or sum(map(counts.__getitem__, unknown)) > sum(counts.get(label, 0) for label in known)):
        raise UserError(
            f"The checkpoint is for other labels: it lacks {len(unknown):,} of the {len(common):,} in "
            f"{log.provenance.origin}, such as {unknown[0]!r}.\nGive its own data as --data.path, or start a new fit."
        )
    return _with_labels(respelled, trained, "rows with a label that the model never saw")


def to_predict_from(log: EventLog, trained: Schema) -> Dataset:
    log, origin = log.spelled_as(trained.labels), log.provenance.origin
    unknown = sorted(set(log.schema.labels) - set(trained.labels))
    example = next(iter(unknown), None)
    if len(unknown) == len(log.schema.labels):
        raise UserError(
            f"The model knows none of the labels in {origin}, such as {example!r}. "
            f"Its own are like {trained.labels[0]!r}."
        )
    if log.schema.time_unit != trained.time_unit:
        kinds = ["plain numbers" if own.time_unit == AS_GIVEN else "dates" for own in (log.schema, trained)]
        raise UserError(f"The times in {origin} are {kinds[0]}, but the model was trained on {kinds[1]}.")
    if len(log.events.times) - len(log.events.entities) >= FEWEST_GAPS:
        check_time_unit(log, trained)
    reason = f"rows with one of {len(unknown):,} labels that the model never saw, such as {example!r}"
    return _with_labels(log, trained, reason)


def check_time_unit(log: EventLog, trained: Schema) -> None:
    """Plain numbers do not say their unit, so another one shows only in gaps of a wholly different size."""
    ratio = log.schema.median_gap / trained.median_gap
    if AS_GIVEN in (log.schema.time_unit, trained.time_unit) and max(ratio, 1 / ratio) > MAX_GAP_RATIO:
        raise UserError(
            f"The median gap between events is {log.schema.median_gap:.4g} in {log.provenance.origin}, and was "
            f"{trained.median_gap:.4g} in training.\nGive the times in the unit that the model was trained on."
        )


def _with_labels(log: EventLog, schema: Schema, reason: str) -> Dataset:
    """An event that loses all its labels stays, as one with none."""
    ids = {label: number for number, label in enumerate(schema.labels)}
    new_ids = np.array([ids.get(label, -1) for label in log.schema.labels], np.int32)
    events = log.events if schema.labels == log.schema.labels else log.events.relabelled(new_ids)
    left_out = log.provenance.left_out + Counter({reason: int(log.label_counts[new_ids < 0].sum())})
    return Dataset(events, schema, log.provenance, left_out)
