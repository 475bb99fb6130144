"""What a model reads beside times and labels, chosen on its training data alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from streamkit.arrays import ranges
from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.data.facts import Side
from tcmbn_lightning.data.label_facts import label_facts, label_inputs, unlisted
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.schema import AMOUNT, ROLES, Inputs, Schema, Vocabulary
from tcmbn_lightning.data.vocabulary import dates_in, term_numbers, vocabulary_of
from tcmbn_lightning.sources.plain_table import Attributes

# A term of fewer entities could be learned by heart, and would put their own rows into the checkpoint.
FEWEST_ENTITIES, FEWEST_LABELS = 5, 2
# For one feature, the most frequent.
MOST_OF_ENTITIES, MOST_OF_EVENTS, MOST_OF_LABELS = 100, 1000, 2000
MOST_FACTS, MOST_SLOTS = 2**20, 2**14


def with_inputs(schema: Schema, events: Events, sample: Examples, log: EventLog) -> Schema:
    """`sample` is of the training examples."""
    of_events = of_entities = Vocabulary()
    if side := events.side:
        training = np.where(events.splits == Split.TRAIN, events.times, -np.inf)
        lasts = np.maximum.reduceat(training, events.starts[:-1])
        owners, lasts = side.owners[lasts > -np.inf], lasts[lasts > -np.inf]
        fewest, facts = min(FEWEST_ENTITIES, len(owners)), side.of_events
        rows = ranges(facts.starts[owners], facts.first_after(lasts, owners) - facts.starts[owners])
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_FACTS, False)) if len(rows) > MOST_FACTS else rows
        of_events = vocabulary_of(
            facts, rows, np.maximum(facts.times[rows], dates_in(facts, rows)), fewest, MOST_OF_EVENTS
        )
        facts, owners = side.of_entities, side.owners[sample.entities]
        rows = ranges(facts.starts[owners], sizes := np.diff(facts.starts)[owners])
        of_entities = vocabulary_of(facts, rows, sample.as_of.repeat(sizes), FEWEST_ENTITIES, MOST_OF_ENTITIES)
    facts, names = label_facts(schema.labels, log.of_labels)
    moments = np.resize(sample.as_of, len(facts.terms))
    of_labels = vocabulary_of(facts, np.arange(len(facts.terms)), moments, FEWEST_LABELS, MOST_OF_LABELS)
    if (slots := of_events.slots + of_entities.slots) > MOST_SLOTS:
        raise UserError(f"The features have {slots:,} categories and ranges, and the limit is {MOST_SLOTS:,}.")
    amounts = [] if events.amounts is None else _mean_amounts(events, events.amounts, len(schema.labels))
    columns = [name for name in log.provenance.kinds if not name.startswith("label.")]
    label_slots, dates = label_inputs(facts, of_labels)
    inputs = Inputs(
        of_events, of_entities, of_labels, label_slots.tobytes() or None, dates, amounts, log.targets, columns
    )
    return replace(schema, names=names * any(names), inputs=inputs)


def with_more_labels(
    schema: Schema, labels: list[str], table: Attributes | None, groups: list[str | None] | None = None
) -> Schema:
    """Labels that training never saw, described in its terms."""
    (facts, names), known = label_facts(labels, table), len(schema.labels)
    if inputs := schema.inputs:
        slots, dates = label_inputs(facts, inputs.of_labels)
        both = inputs.slots_of(known), slots
        most = max(own.shape[1] for own in both)
        inputs = replace(
            inputs,
            label_slots=np.concatenate(
                [np.pad(own, [(0, 0), (0, most - own.shape[1]), (0, 0)]) for own in both]
            ).tobytes(),
            label_dates={feature: own + dates[feature] for feature, own in inputs.label_dates.items()},
            amounts=inputs.amounts and inputs.amounts + [float(np.nanmedian(inputs.amounts))] * len(labels),
        )
    if clock := schema.clock:
        # The network trusts its labels' own weights by the events for each, which must stay as it has learned.
        events = clock.events if schema.core else round(clock.events * (1 + len(labels) / known))
        clock = replace(clock, events=events, counts=clock.counts and _with_zeros(clock.counts, known, len(labels)))
    names = (schema.names or [None] * known) + names if schema.names or any(names) else []
    schema = replace(schema, first_labels=schema.first_labels or known)
    groups, rates = schema.groups + (groups or [None] * len(labels)), schema.rates + [0.0] * len(labels)
    return replace(
        schema, labels=schema.labels + labels, groups=groups, rates=rates, names=names, inputs=inputs, clock=clock
    )


def _with_zeros(counts: bytes, labels: int, more: int) -> bytes:
    """The last row, which is for any label, stays last."""
    row = len(counts) // (labels + 1)
    return counts[:-row] + bytes(row * more) + counts[-row:]


def input_lines(inputs: Inputs, log: EventLog, labels: list[str]) -> list[str]:
    """For the console."""
    lines, settled = [], log.provenance.kinds
    for role, own in ROLES.items():
        kinds = {name: settled.get(f"{role}.{name}") for name in getattr(inputs, own).features}
        named = [f"{name} ({kind})" if kind else name for name, kind in kinds.items()]
        named += [AMOUNT[1]] * (role == AMOUNT[0] and bool(inputs.amounts))
        lines += [f"{role} features: {', '.join(named)}"] * bool(named)
    if unused := [
        f"{name} ({kind})" for name, kind in settled.items() if tuple(name.split(".", 1)) not in inputs.named()
    ]:
        lines.append(f"not used, since training shows no link with what comes: {', '.join(unused)}")
    if ends := np.isfinite(log.events.ends).sum():
        lines.append(f"{ends:,} entities have an end")
    if others := unlisted(log.of_labels, labels):
        lines.append(f"{len(others):,} labels of {log.of_labels and log.of_labels.origin} are not predicted")
    return lines


def require_inputs_of(trained: Schema, log: EventLog) -> None:
    """A feature that is missing throughout would be taken for gaps, and change the answers unseen."""
    if not (inputs := trained.inputs):
        return
    if log.targets != inputs.targets:
        raise UserError(
            f"The model was trained with --data.targets {inputs.targets or 'left open'}. They cannot change."
        )
    missing = [name.partition(".")[2] for name in inputs.columns if name not in log.provenance.kinds]
    if missing := missing or ["amount"] * bool(inputs.amounts and log.events.amounts is None):
        raise UserError(
            f"The model was trained with {missing[0]!r}, which {log.provenance.origin} and its tables do not give.\n"
            "Read them with the settings of the fit, and give the entity_table if it had one."
        )


def unknown_features(inputs: Inputs, side: Side) -> Iterator[str]:
    """A caution for each column of which the model knows no category, as when they are spelled anew."""
    for role, facts, vocabulary in (
        ("entity", side.of_entities, inputs.of_entities),
        ("event", side.of_events, inputs.of_events),
    ):
        held = np.flatnonzero(np.bincount(facts.terms))
        known = {facts.names[term].feature for term in held[term_numbers(facts, vocabulary)[held] >= 0]}
        own = {feature: category for feature, _, category in vocabulary.terms if f"{role}.{feature}" in inputs.columns}
        for feature, name in {facts.names[term].feature: facts.names[term] for term in held}.items():
            if feature in own and feature not in known:
                yield f"the model knows no {feature!r} like {name.category!r}: its own are like {own[feature]!r}"


def _mean_amounts(events: Events, amounts: np.ndarray, labels: int) -> list[float]:
    training = np.repeat(events.splits == Split.TRAIN, np.diff(events.label_starts))
    by_label = pd.Series(amounts[training], dtype=float).groupby(events.label_ids[training]).mean()
    if not (by_label > 0).any():
        return []
    usual = by_label[by_label > 0].median()
    return by_label.mask(by_label == 0, usual / 1000).reindex(range(labels), fill_value=usual).tolist()
