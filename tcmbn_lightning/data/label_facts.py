"""A label's features and the words of its name, as slots of a vocabulary."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from streamkit.arrays import offsets_of
from streamkit.tables.ids import id_key
from tcmbn_lightning.data.facts import Facts, Found, Term, of_frame, timeless
from tcmbn_lightning.data.grouping import places_in
from tcmbn_lightning.data.schema import Vocabulary
from tcmbn_lightning.data.vocabulary import term_numbers
from tcmbn_lightning.sources.plain_table import Attributes

WORDS = "the name's words"


def label_facts(labels: list[str], table: Attributes | None) -> tuple[Facts, list[str | None]]:
    """And their names."""
    if not table:
        return timeless([], len(labels)), [None] * len(labels)
    features = table.features.reset_index(drop=True).reindex(places_in(table.features.index, labels))
    named = {} if table.special is None else {id_key(label): own for label, own in table.special.dropna().items()}
    names = [named.get(id_key(label)) for label in labels]
    return timeless([*of_frame(features, table.kinds), *_words(names)], len(labels)), names


def label_inputs(facts: Facts, vocabulary: Vocabulary) -> tuple[list[list[tuple[int, float]]], dict[str, list[float]]]:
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


def unlisted(table: Attributes | None, labels: list[str]) -> list[str]:
    """The labels of a catalogue that are not among these."""
    known = set(map(id_key, labels))
    return (
        sorted(own for own in table.features.index if id_key(own) not in known) if table and table.is_catalogue else []
    )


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
