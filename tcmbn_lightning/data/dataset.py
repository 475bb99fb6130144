"""A log's events under one numbering of the labels: the log's own, or a trained model's."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from streamkit.arrays import Floats, Indices
from streamkit.errors import UserError
from streamkit.tables.ids import id_key
from streamkit.tables.moments import edge, shown_range, shown_span
from streamkit.tables.splits import Split
from streamkit.tables.times import AS_GIVEN
from tcmbn_lightning.data.coded_rows import MAX_LABELS
from tcmbn_lightning.data.events import SAMPLE_EVENTS, Events
from tcmbn_lightning.data.examples import Examples, predicting, snapshots, with_moments_between, with_open_gaps
from tcmbn_lightning.data.grouping import are_targets
from tcmbn_lightning.data.inputs import require_inputs_of, with_inputs
from tcmbn_lightning.data.label_facts import unlisted
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.periods import Periods
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.data.shares import with_counts_at
from tcmbn_lightning.sources.plain_table import Provenance

MAX_GAP_RATIO, FEWEST_REPLAYED = 500, 8000
# With more labels than the first, a table is a large catalogue.
FEW_LABELS, CORE_LABELS, OWNED_LABELS = 2000, 64, 4096
MOST_SNAPSHOTS, SPANS_IN_TRAINING, GAPS_IN_HORIZON = 2**20, 12, 8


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
    periods: Periods | None = None
    """Where it is split by time."""
    is_final: bool = False
    learned_until: float | None = None
    """In an update: the time of the latest event that the model had learned before."""

    def moments(self, split: Split) -> Floats:
        """With a horizon, those that the split's examples look from."""
        if not (self.schema.horizon and (clock := self.schema.clock) and self.periods):
            return np.empty(0)
        return self.periods.moments(split, self.events.times.min(), self.schema.horizon, clock.tick)

    def examples(self, split: Split) -> Examples:
        events, schema = self.events, self.schema
        if schema.horizon and schema.clock:
            most = max(MOST_SNAPSHOTS, 4 * schema.clock.entities) if split == Split.TRAIN else 0
            return snapshots(events, self.moments(split), schema.horizon, schema.clock.tick, int(most))
        ended = predicting(events, events.predicted(split))
        learns_silence = split == Split.TRAIN and schema.clock and "trends" in schema.features
        examples = with_open_gaps(events, ended) if learns_silence else ended
        if split == Split.TRAIN and self.learned_until is not None:
            examples = examples.take(_to_learn_again(examples.as_of, self.learned_until))
        is_asked_between = schema.inputs and schema.inputs.targets
        return with_moments_between(events, examples, events.period(split)[1]) if is_asked_between else examples

    def training_sample(self) -> Examples:
        """A fixed draw from the training examples."""
        if not self.schema.clock:
            return predicting(self.events, self.events.training_sample())
        examples = self.examples(Split.TRAIN)
        return examples.take(np.random.default_rng(0).permutation(examples.size)[:SAMPLE_EVENTS])

    def all_for_training(self) -> Dataset:
        """With the periods that were held back, up to any as-of moment."""
        clock = self.schema.clock
        end = edge(clock.end, clock.tick) if clock else math.inf
        splits = np.where(self.events.times < end, np.int8(Split.TRAIN), np.int8(Split.TEST))
        periods = Periods(*[clock.end] * 3) if clock else None
        whole = replace(self, events=replace(self.events, splits=splits), periods=periods, is_final=True)
        return whole.with_clock_set()

    def with_clock_set(self) -> Dataset:
        """By the training events, but for what a model has already been built with."""
        if not (clock := self.schema.clock) or not len(times := self.events.times[self.events.splits == Split.TRAIN]):
            return self
        busy = np.ptp(np.quantile(times, [0.05, 0.95])) / SPANS_IN_TRAINING
        span = clock.span or self.schema.horizon or max(float(busy), clock.tick) or 1.0
        examples = with_open_gaps(self.events, ended := predicting(self.events, self.events.predicted(Split.TRAIN)))
        longest = max(float(self.events.gaps_of(examples.latest, examples.until).max(initial=0)), clock.longest_gap)
        clock = replace(clock, span=span, events=clock.events or ended.size, longest_gap=longest, counts=None)
        return replace(self, schema=with_counts_at(clock.end, self.events, replace(self.schema, clock=clock)))


def _to_learn_again(as_of: Floats, until: float) -> Indices:
    """The latest, and a draw of the others against forgetting. To choose by when a gap ends would favour short ones."""
    is_late = as_of >= 2 * until - as_of.max(initial=until)
    drawn = np.random.default_rng([len(as_of)]).permutation(np.flatnonzero(~is_late))
    return np.sort(np.r_[np.flatnonzero(is_late), drawn[: max(is_late.sum(), FEWEST_REPLAYED)]])


def with_common_labels(log: EventLog, least: int, most: int | None) -> Dataset:
    """With the rates, the gap and the inputs of its own training split."""
    common = log.common_labels(least, most)
    if len(common) + len(unlisted(log.of_labels, log.schema.labels)) > FEW_LABELS:
        in_training = log.events.training_rates(len(log.schema.labels))
        common = np.array(common)[np.argsort(-in_training[common], kind="stable")].tolist()
    commonest_other = np.delete(log.label_counts, common).max(initial=0)
    setting = "--data.min_label_count" if commonest_other < least else "--data.max_labels"
    labels, groups = [log.schema.labels[m] for m in common], [log.schema.groups[m] for m in common]
    reason = f"rows of the {len(log.schema.labels) - len(labels):,} rarest labels ({setting})"
    if least <= 1 and not most and (unsold := unsold_labels(log, labels)):
        spelled = {id_key(label): label for label in log.schema.labels}
        labels, groups = labels + [spelled.get(id_key(own), own) for own in unsold], groups + [None] * len(unsold)
    own = with_labels(log, replace(log.schema, labels=labels, groups=groups), reason).with_clock_set()
    rates, gaps = own.events.training_rates(len(labels)), own.events.gaps_before(own.events.training_sample())
    gap = float(np.median(gaps)) if len(gaps) else 1
    if horizon := own.schema.horizon:
        sample = own.training_sample()
        held = own.events.label_counts(sample.latest + 1, sample.until, len(labels)).indices
        rates = np.bincount(held, minlength=len(labels)) / max(int((sample.until > sample.latest).sum()), 1)
        gap = max(gap, horizon / GAPS_IN_HORIZON)
    schema = replace(own.schema, rates=rates.astype(np.float32).tolist(), training_gap=float(np.float32(gap)))
    if len(labels) > FEW_LABELS:
        schema = replace(schema, core=CORE_LABELS, owned=int(np.clip(len(common), CORE_LABELS, OWNED_LABELS)))
    if log.events.side or log.of_labels or log.events.amounts is not None:
        schema = with_inputs(schema, own.events, own.training_sample(), log)
    return replace(own, schema=schema)


def unsold_labels(log: EventLog, labels: list[str]) -> list[str]:
    """The others in its catalogue, if there is room for them all."""
    others = unlisted(log.of_labels, labels)
    others = list(compress(others, are_targets(others, [None] * len(others), log.targets)))
    return others if len(labels) + len(others) <= MAX_LABELS else []


def with_labels_of(trained: Schema, log: EventLog, own: Dataset, training: bool) -> Dataset:
    """Scoring leaves out the labels that the model never saw; training cannot."""
    require_horizon_of(trained, own.schema.horizon)
    require_inputs_of(trained, log)
    dataset = _under_labels_of(trained, log, own, training)
    if not trained.inputs:
        dataset = replace(dataset, events=replace(dataset.events, amounts=None, side=None))
    if not trained.clock:
        return replace(dataset, events=dataset.events.without_lone_events())
    if not training or not (clock := own.schema.clock) or dataset.schema.clock == clock:
        return dataset
    kept = replace(clock, span=trained.clock.span, events=trained.clock.events, longest_gap=trained.clock.longest_gap)
    return replace(dataset, schema=replace(dataset.schema, clock=kept)).with_clock_set()


def _under_labels_of(trained: Schema, log: EventLog, own: Dataset, training: bool) -> Dataset:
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
    return with_labels(respelled, trained, "rows with a label that the model never saw")


def require_horizon_of(trained: Schema, horizon: float) -> None:
    if not math.isclose(horizon, trained.horizon):
        asked = (
            f"a horizon of {shown_span(trained.horizon, trained.time_unit)}" if trained.horizon else "the next event"
        )
        raise UserError(f"The checkpoint was trained for {asked}. Leave out --data.horizon, or start a new fit.")


def too_short(dataset: Dataset, split: Split) -> UserError:
    schema, names = dataset.schema, ("train on", "validate on", "test on")
    if split == Split.VAL and len(moments := dataset.moments(split)):
        period = shown_range(moments[0] + np.array([0, schema.horizon]), schema.time_unit)
        return UserError(
            f"There is nothing to validate on: no event {period} in {dataset.provenance.origin}, which runs "
            f"{shown_range(dataset.events.times, schema.time_unit)}.\nGive another --data.as_of or a longer horizon."
        )
    return UserError(
        f"A horizon of {shown_span(schema.horizon, schema.time_unit)} leaves nothing to {names[split]}: "
        f"{dataset.provenance.origin} runs {shown_range(dataset.events.times, schema.time_unit)}.\n"
        "Training, validation and the test each need a horizon with events, after some history. The test starts at "
        "--data.as_of, if that is given. Give a shorter horizon, another moment or a longer table."
    )


def check_time_unit(log: EventLog, trained: Schema) -> None:
    """Plain numbers do not say their unit, so another one shows only in gaps of a wholly different size."""
    ratio = log.schema.median_gap / trained.median_gap
    if AS_GIVEN in (log.schema.time_unit, trained.time_unit) and max(ratio, 1 / ratio) > MAX_GAP_RATIO:
        raise UserError(
            f"The median gap between events is {log.schema.median_gap:.4g} in {log.provenance.origin}, and was "
            f"{trained.median_gap:.4g} in training.\nGive the times in the unit that the model was trained on."
        )


def with_labels(log: EventLog, schema: Schema, reason: str) -> Dataset:
    """An event that loses all its labels stays, as one with none."""
    ids = {label: number for number, label in enumerate(schema.labels)}
    new_ids = np.array([ids.get(label, -1) for label in log.schema.labels], np.int32)
    events = log.events if schema.labels == log.schema.labels else log.events.relabelled(new_ids)
    dropped = int(log.label_counts[new_ids < 0].sum())
    later = len(log.events.label_ids) - len(events.label_ids) - dropped
    left_out = Counter({reason: dropped, "rows from --data.as_of on, whose label is not among those before it": later})
    return Dataset(events, schema, log.provenance, log.provenance.left_out + left_out, periods=log.periods)
