"""Which categories, words and ranges of numbers a model reads, chosen on its training data alone."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from streamkit.arrays import Flags, Floats, Indices, offsets_of, ranges
from streamkit.errors import UserError
from streamkit.tables.ids import id_key
from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.data.facts import Facts, Found, Term, of_frame, timeless
from tcmbn_lightning.data.grouping import places_in
from tcmbn_lightning.data.log import EventLog
from tcmbn_lightning.data.schema import AMOUNT, ROLES, Inputs, Schema, Vocabulary
from tcmbn_lightning.sources.plain_table import Attributes

# A term of fewer entities could be learned by heart, and would put their own rows into the checkpoint.
FEWEST_ENTITIES, FEWEST_LABELS = 5, 2
# For one feature, the most frequent.
MOST_OF_ENTITIES, MOST_OF_EVENTS, MOST_OF_LABELS = 100, 1000, 2000
AGE_KNOTS, KNOTS, VALUE_KNOTS, CASES_A_KNOT = 20, 10, 4, 10
MOST_FACTS, MOST_SLOTS = 2**20, 2**14
WORDS = "the name's words"


def with_inputs(schema: Schema, events: Events, sample: Examples, log: EventLog, has_targets: bool) -> Schema:
    """`sample` is of the training examples."""
    of_events = of_entities = Vocabulary()
    if side := events.side:
        training = np.where(events.splits == Split.TRAIN, events.times, -np.inf)
        lasts = np.maximum.reduceat(training, events.starts[:-1])
        owners, lasts = side.owners[lasts > -np.inf], lasts[lasts > -np.inf]
        fewest, facts = min(FEWEST_ENTITIES, len(owners)), side.of_events
        rows = ranges(facts.starts[owners], facts.first_after(lasts, owners) - facts.starts[owners])
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_FACTS, False)) if len(rows) > MOST_FACTS else rows
        of_events = _chosen(facts, rows, np.maximum(facts.times[rows], _dates(facts, rows)), fewest, MOST_OF_EVENTS)
        facts, owners = side.of_entities, side.owners[sample.entities]
        rows = ranges(facts.starts[owners], sizes := np.diff(facts.starts)[owners])
        of_entities = _chosen(facts, rows, sample.as_of.repeat(sizes), FEWEST_ENTITIES, MOST_OF_ENTITIES)
    facts, names = _label_facts(schema.labels, log.of_labels)
    moments = np.resize(sample.as_of, len(facts.terms))
    of_labels = _chosen(facts, np.arange(len(facts.terms)), moments, FEWEST_LABELS, MOST_OF_LABELS)
    if (slots := of_events.slots + of_entities.slots) > MOST_SLOTS:
        raise UserError(f"The features have {slots:,} categories and ranges, and the limit is {MOST_SLOTS:,}.")
    amounts = [] if events.amounts is None else _mean_amounts(events, events.amounts, len(schema.labels))
    columns = [name for name in log.provenance.defaults.get("kinds", {}) if not name.startswith("label.")]
    inputs = Inputs(of_events, of_entities, of_labels, *_label_inputs(facts, of_labels), amounts, has_targets, columns)
    return replace(schema, names=names * any(names), inputs=inputs)


def with_more_labels(schema: Schema, labels: list[str], table: Attributes) -> Schema:
    """Labels that training never saw, described in its terms."""
    assert schema.inputs
    (facts, names), inputs, known = _label_facts(labels, table), schema.inputs, len(schema.labels)
    slots, dates = _label_inputs(facts, inputs.of_labels)
    inputs = replace(
        inputs,
        label_slots=inputs.label_slots + slots,
        label_dates={feature: own + dates[feature] for feature, own in inputs.label_dates.items()},
        amounts=inputs.amounts and inputs.amounts + [float(np.nanmedian(inputs.amounts))] * len(labels),
    )
    if (clock := schema.clock) and clock.counts:
        counts = np.frombuffer(clock.counts, np.float32).reshape(known + 1, -1)
        schema = replace(schema, clock=replace(clock, counts=np.insert(counts, [known] * len(labels), 0, 0).tobytes()))
    names = (schema.names or [None] * known) + names if schema.names or any(names) else []
    groups, rates = schema.groups + [None] * len(labels), schema.rates + [0.0] * len(labels)
    return replace(schema, labels=schema.labels + labels, groups=groups, rates=rates, names=names, inputs=inputs)


def unlisted(table: Attributes | None, labels: list[str]) -> list[str]:
    """The labels of a catalogue that are not among these."""
    known = set(map(id_key, labels))
    return (
        sorted(own for own in table.features.index if id_key(own) not in known) if table and table.is_catalogue else []
    )


def input_lines(inputs: Inputs, log: EventLog, labels: list[str]) -> list[str]:
    """For the console."""
    lines, settled = [], log.provenance.defaults.get("kinds", {})
    for role, own in ROLES.items():
        kinds = {name: settled.get(f"{role}.{name}") for name in getattr(inputs, own).features}
        named = [f"{name} ({kind})" if kind else name for name, kind in kinds.items()]
        named += [AMOUNT[1]] * (role == AMOUNT[0] and bool(inputs.amounts))
        lines += [f"{role} features: {', '.join(named)}"] * bool(named)
    if unused := [name for name in settled if tuple(name.split(".", 1)) not in inputs.named()]:
        lines.append(f"not used, since training shows no link with what comes: {', '.join(unused)}")
    if ends := np.isfinite(log.events.ends).sum():
        lines.append(f"{ends:,} entities have an end")
    if others := unlisted(log.of_labels, labels):
        lines.append(f"{len(others):,} labels of {log.of_labels and log.of_labels.origin} are not predicted")
    return lines


def term_numbers(facts: Facts, vocabulary: Vocabulary, hidden: str | None = None) -> Indices:
    """For each of the facts' names, its place in the vocabulary, or -1."""
    numbers = {Term(*term).key: number for number, term in enumerate(vocabulary.terms) if term[0] != hidden}  # type: ignore[arg-type]
    return np.array([numbers.get(name.key, -1) for name in facts.names], np.int64)


def _dates(facts: Facts, rows: Indices) -> Floats:
    return np.where(_is_date(facts)[facts.terms[rows]], facts.values[rows], -np.inf)


def _is_date(facts: Facts) -> Flags:
    return np.array([name.kind == "date" for name in facts.names], bool)


def _chosen(facts: Facts, rows: Indices, moments: Floats, fewest: int, most: int) -> Vocabulary:
    """From these rows, whose dates become ages at their moments."""
    is_date = _is_date(facts)[terms := facts.terms[rows]]
    values = np.where(is_date, moments - facts.values[rows], facts.values[rows])
    found = pd.DataFrame({"term": terms, "owner": facts.starts.searchsorted(rows, "right"), "value": values})
    by_term = found[~is_date | (values >= 0)].groupby("term")
    owners, values_of = by_term.owner.nunique(), by_term.indices
    common = sorted(((-count, facts.names[term].key, term) for term, count in owners[owners >= fewest].items()))
    ranks = pd.Series([key[0] for _, key, _ in common]).to_frame("feature").groupby("feature").cumcount()
    order = {feature.casefold(): number for number, feature in enumerate(facts.features)}
    kept = sorted((order[key[0]], key, term) for (_, key, term), rank in zip(common, ranks, strict=True) if rank < most)
    values, names = by_term.obj.value.to_numpy(), [facts.names[term] for *_, term in kept]
    knots = [
        [1.0] if name.kind == "category" else _knots(values[values_of[term]], owners[term], name)
        for name, (*_, term) in zip(names, kept, strict=True)
    ]
    return Vocabulary(list(map(tuple, names)), knots)


def _knots(values: Floats, owners: int, term: Term) -> list[float]:
    """Quantiles, rounded so that none is one entity's own value."""
    count = min(
        AGE_KNOTS if term.kind == "date" else VALUE_KNOTS if term.category else KNOTS, 2 + len(values) // CASES_A_KNOT
    )
    tail = max(0.02, min(1 / owners, 0.1))
    knots = np.unique(np.quantile(values, np.linspace(tail, 1 - tail, count), method="nearest"))
    if len(knots) == 1:
        # Nearly all are alike, as in a rare flag, so the others' usual value is the second.
        others = values[values != knots[0]]
        knots = np.sort(np.r_[knots, np.median(others) if len(others) else knots[0] + 1])
    nearest = np.minimum(np.diff(knots, prepend=-np.inf), np.diff(knots, append=np.inf))
    steps = 10 ** np.floor(np.log10(nearest.clip(1e-300)))
    return np.unique((knots / steps).round() * steps).tolist()


def _label_facts(labels: list[str], table: Attributes | None) -> tuple[Facts, list[str | None]]:
    """And their names."""
    if not table:
        return timeless([], len(labels)), [None] * len(labels)
    features = table.features.reset_index(drop=True).reindex(places_in(table, labels))
    named = {} if table.special is None else {id_key(label): own for label, own in table.special.dropna().items()}
    names = [named.get(id_key(label)) for label in labels]
    return timeless([*of_frame(features, table.kinds), *_words(names)], len(labels)), names


def _words(names: list[str | None]) -> Iterator[Found]:
    words = [
        (label, word)
        for label, name in enumerate(names)
        for word in sorted({*re.findall(r"\w\w+", (name or "").casefold())})
    ]
    if words:
        terms, distinct = pd.factorize(np.array([word for _, word in words], object))
        names_of = [Term(WORDS, "category", word) for word in distinct]
        yield Found(np.array([label for label, _ in words]), terms, np.ones(len(words)), names_of)


def _label_inputs(facts: Facts, vocabulary: Vocabulary) -> tuple[list[list[tuple[int, float]]], dict[str, list[float]]]:
    """Each label's slots, and its dates. A name's words together weigh as one category."""
    numbers, firsts = (
        term_numbers(facts, vocabulary)[facts.terms],
        offsets_of(np.array(list(map(len, vocabulary.knots)), int)),
    )
    slots: list[list[tuple[int, float]]] = []
    dates = {feature: [np.nan] * (len(facts.starts) - 1) for feature, kind, _ in vocabulary.terms if kind == "date"}
    for label, (start, end) in enumerate(zip(facts.starts, facts.starts[1:], strict=False)):
        known = [
            (number, float(value))
            for number, value in zip(numbers[start:end], facts.values[start:end], strict=True)
            if number >= 0
        ]
        words, own = sum(vocabulary.terms[number][0] == WORDS for number, _ in known), []
        for number, value in known:
            (feature, kind, _), knots = vocabulary.terms[number], vocabulary.knots[number]
            if kind == "date":
                dates[feature][label] = value
                continue
            place, part = divmod(float(np.interp(value, knots, range(len(knots)))), 1)
            weight, slot = 1 / words if feature == WORDS else 1, int(firsts[number] + place)
            own += [(slot, weight * (1 - part))] + [(slot + 1, part)] * (part > 0)
        slots.append(own)
    return slots, dates


def _mean_amounts(events: Events, amounts: np.ndarray, labels: int) -> list[float]:
    training = np.repeat(events.splits == Split.TRAIN, np.diff(events.label_starts))
    by_label = pd.Series(amounts[training], dtype=float).groupby(events.label_ids[training]).mean()
    if not (by_label > 0).any():
        return []
    usual = by_label[by_label > 0].median()
    return by_label.mask(by_label == 0, usual / 1000).reindex(range(labels), fill_value=usual).tolist()
