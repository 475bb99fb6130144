"""A table that goes on past what a model has learned, under that model's labels and the new ones."""

from dataclasses import replace
from itertools import compress

import numpy as np

from streamkit.errors import UserError
from streamkit.tables.moments import edge, just_after, shown_moment, shown_range
from streamkit.tables.splits import Split
from tcmbn_lightning.data.dataset import Dataset, check_time_unit, require_horizon_of, with_labels
from tcmbn_lightning.data.inputs import require_inputs_of, with_more_labels
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.periods import Periods
from tcmbn_lightning.data.schema import MAX_EXACT_LABELS, Schema

# With fewer of the entities that the model knew, it would take a few's habits for everyone's.
FEWEST_KNOWN = 0.25


def to_update_from(log: EventLog, trained: Schema, until: float, fewest_rows: float) -> Dataset:
    """Its events after `until` are the test. A new label needs so many rows."""
    assert trained.clock
    require_horizon_of(trained, log.schema.horizon)
    require_inputs_of(trained, log)
    origin, unit, times = log.provenance.origin, trained.time_unit, log.events.times
    if log.schema.time_unit != unit or not (clock := log.schema.clock):
        raise UserError(f"The times in {origin} are not on the clock that the model was trained on.")
    check_time_unit(log, trained)
    start, end = just_after(until, clock.tick), edge(clock.end, clock.tick)
    runs = f"{origin} runs {shown_range(times[times < end], unit)}"
    runs += f", and the model has learned up to {shown_moment(until, unit)}."
    is_later = times >= edge(start, clock.tick)
    if not (is_later & (times < end)).any():
        raise UserError(
            f"There is nothing new to learn: {runs}\nIf it has learned a row with a wrong date, update an earlier "
            "checkpoint, without that row."
        )
    if (~is_later[log.events.starts[:-1]]).sum() < FEWEST_KNOWN * trained.clock.entities:
        raise UserError(
            f"{runs}\nA checkpoint holds no entity's past, so give the whole table: the earlier rows with the later."
        )
    log, known = log.spelled_as(trained.labels), set(trained.labels)
    is_new = np.array([label not in known for label in log.schema.labels])
    if log.label_counts[is_new].sum() > log.label_counts[~is_new].sum() and fewest_rows <= 1:
        example = log.schema.labels[is_new.argmax()]
        raise UserError(
            f"Most rows of {origin} have labels that the model lacks, such as {example!r}. Start a new fit."
        )
    is_new &= log.label_counts >= max(fewest_rows, 1)
    is_new &= bool(trained.core) or len(known) + is_new.sum() <= MAX_EXACT_LABELS
    labels, groups = list(compress(log.schema.labels, is_new)), list(compress(log.schema.groups, is_new))
    schema = with_more_labels(trained, labels, log.of_labels, groups) if labels else trained
    assert schema.clock
    schema = replace(schema, clock=replace(schema.clock, tick=clock.tick, end=clock.end, counts=None))
    dataset = with_labels(log, schema, "rows with a label that the model cannot take on")
    events = dataset.events if trained.inputs else replace(dataset.events, amounts=None, side=None)
    events = replace(events, splits=np.where(is_later, np.int8(Split.TEST), np.int8(Split.TRAIN))).before(end)
    return replace(dataset, events=events, periods=Periods(start, start, np.inf), learned_until=until)
