"""The events that a trained model predicts from, and the moment at which it is asked."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from streamkit.arrays import Flags
from streamkit.console import left_out_lines
from streamkit.errors import UserError
from streamkit.tables.moments import edge, just_after, next_tick, shown_moment, shown_range, shown_span
from streamkit.tables.times import AS_GIVEN
from tcmbn_lightning.data.dataset import check_time_unit, unsold_labels, with_labels
from tcmbn_lightning.data.ending import without_strays
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.grouping import places_in
from tcmbn_lightning.data.inputs import require_inputs_of, unknown_features, with_more_labels
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.periods import end_of, read_as_of
from tcmbn_lightning.data.schema import MAX_EXACT_LABELS, Schema
from tcmbn_lightning.sources.source import Reading

FEWEST_GAPS = 10


@dataclass(frozen=True)
class Histories:
    events: Events
    as_of: float | None
    """None where the entities share no clock, so that each is asked at its own last event."""
    window: int
    edition: str
    left_out: Counter[str]
    notes: list[str]
    cautions: list[str]
    schema: Schema
    """The model's, with any new labels that its features describe."""
    ended: Flags
    """The entities that are not asked about."""

    def lines(self) -> list[str]:
        return [*self.notes, *self.cautions, *left_out_lines(self.left_out)]


def to_predict_from(
    log: EventLog, trained: Schema, window: int, as_of: Any, reading: Reading, with_new: bool = False
) -> Histories:
    """`with_new` adds the labels that the model never saw, where it can tell their kind."""
    require_inputs_of(trained, log)
    origin, unit, tick = log.provenance.origin, trained.time_unit, trained.clock.tick if trained.clock else 0
    if log.schema.time_unit != unit:
        kinds = ["plain numbers" if own.time_unit == AS_GIVEN else "dates" for own in (log.schema, trained)]
        fix = "\nIf they are written as numbers, give --data.time_format number." * (unit == AS_GIVEN)
        raise UserError(f"The times in {origin} are {kinds[0]}, but the model was trained on {kinds[1]}.{fix}")
    moment, notes, cautions = read_as_of("as_of", as_of, unit, reading), list[str](), [*log.provenance.gaps]
    if moment is None and (clock := trained.clock):
        log = without_strays(log)
        moment = just_after(log.events.times.max(), tick)
        if moment < edge(clock.end, tick) and 2 * len(log.events.entities) < clock.entities:
            today = shown_moment(moment, unit)
            cautions.append(f"with so few entities, today is taken as {today}, before the end of training: give as_of")
    elif moment is not None:
        _require_near(moment, log, trained)
        times, log = log.events.times, log.before(moment) if moment <= log.events.times.max() else log
        moment = max(next_tick(moment, times.min(), tick), moment)
        notes += [f"{later:,} events from then on are ignored"] if (later := len(times) - len(log.events.times)) else []
        if moment > end_of(times, tick):
            notes.append(f"the table ends {shown_span(moment - times.max(), unit)} earlier: all count as silent since")
    log = log.with_only_targets().spelled_as(trained.labels)
    if with_new and (new := _new_labels(log, trained)) and log.of_labels:
        trained = with_more_labels(trained, new, log.of_labels)
        notes.append(f"{len(new):,} labels that the model never saw are judged by their kind, such as {new[0]!r}")
    events, left_out = (
        (log.events, log.provenance.left_out) if log.schema.labels is trained.labels else _known(log, trained)
    )
    if len(log.events.times) - len(log.events.entities) >= FEWEST_GAPS:
        check_time_unit(log, trained)
    ends = events.ends if trained.inputs or reading.until else np.full(len(events.entities), np.inf)
    ended = ends < (np.inf if moment is None else edge(moment, tick))
    notes += [f"entities that have ended, and get no prediction: {ended.sum():,}"] * bool(ended.any())
    cautions += unknown_features(trained.inputs, log.events.side) if trained.inputs and log.events.side else []
    edition = log.provenance.edition
    return Histories(events, moment, window, edition, left_out, notes, cautions, trained, ended)


def _known(log: EventLog, trained: Schema) -> tuple[Events, Counter[str]]:
    """Under the model's labels, and what that leaves out."""
    present = set(compress(log.schema.labels, log.label_counts))
    example = next(iter(unknown := sorted(present - set(trained.labels))), None)
    if len(unknown) == len(present) and not log.targets:
        raise UserError(
            f"The model knows none of the labels in {log.provenance.origin}, such as {example!r}. "
            f"Its own are like {trained.labels[0]!r}."
        )
    reason = f"rows with one of {len(unknown):,} labels that the model never saw, such as {example!r}"
    return (known := with_labels(log, trained, reason)).events, known.left_out


def _new_labels(log: EventLog, trained: Schema) -> list[str]:
    """Those that the table holds and describes, and the rest of its catalogue, as far as there is room."""
    if not (trained.inputs and trained.inputs.of_labels.terms and log.of_labels):
        return []
    known, is_described = set(trained.labels), places_in(log.of_labels.features.index, log.schema.labels) >= 0
    held = [own for own in compress(log.schema.labels, is_described & (log.label_counts > 0)) if own not in known]
    both = held, held + unsold_labels(log, trained.labels + held)
    return max((own for own in both if trained.core or len(known) + len(own) <= MAX_EXACT_LABELS), key=len, default=[])


def _require_near(moment: float, log: EventLog, trained: Schema) -> None:
    """It may lie past the table's end, as today does past a customer's last order, by at most training's length."""
    times, unit, clock = log.events.times, trained.time_unit, trained.clock
    latest = max(times.max(), clock.end) + clock.end - clock.start if clock else 2 * times.max() - times.min()
    if not times.min() < moment <= latest:
        raise UserError(
            f"as_of {shown_moment(moment, unit)} lies outside {log.provenance.origin}, which runs "
            f"{shown_range(times, unit)}. It may be as late as {shown_moment(latest, unit)}."
        )
