"""A label's features and the words of its name, as slots of a vocabulary."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from streamkit.arrays import Floats32, ranges
from streamkit.tables.ids import id_key
from tcmbn_lightning.data.facts import Facts, Found, Term, of_frame, timeless
from tcmbn_lightning.data.grouping import places_in
from tcmbn_lightning.data.schema import Vocabulary
from tcmbn_lightning.data.vocabulary import term_numbers
from tcmbn_lightning.sources.plain_table import Attributes

WORDS = "the name's words"
# Of one label. The last words of a long name go unread.
MOST_SLOTS = 32


def label_facts(labels: list[str], table: Attributes | None) -> tuple[Facts, list[str | None]]:
    """And their names."""
    if not table:
        return timeless([], len(labels)), [None] * len(labels)
    features = table.features.reset_index(drop=True).reindex(places_in(table.features.index, labels))
    named = {} if table.special is None else {id_key(label): own for label, own in table.special.dropna().items()}
    names = [named.get(id_key(label)) for label in labels]
    return timeless([*of_frame(features, table.kinds), *_words(names)], len(labels)), names


def label_inputs(facts: Facts, vocabulary: Vocabulary) -> tuple[Floats32, dict[str, list[float]]]:
    """Each label's slots, as `Inputs` has them, and its dates. A name's words together weigh as one category."""
    labels, numbers = len(facts.starts) - 1, term_numbers(facts, vocabulary)[facts.terms]
    owners, firsts = np.arange(labels).repeat(np.diff(facts.starts)), np.cumsum([0, *map(len, vocabulary.knots)])
    is_word = np.array([feature == WORDS for feature, _, _ in vocabulary.terms] + [False])[numbers]
    places, weights = (
        np.zeros(len(owners)),
        np.where(is_word, 1 / np.bincount(owners, is_word, labels).clip(1)[owners], 1),
    )
    dates = {}
    for number, ((feature, kind, _), knots) in enumerate(zip(vocabulary.terms, vocabulary.knots, strict=True)):
        if kind == "number":
            own = numbers == number
            places[own] = np.interp(facts.values[own], knots, range(len(knots)))
        elif kind == "date":
            own = numbers == number
            dates[feature], weights[own] = pd.Series(facts.values[own], owners[own]).reindex(range(labels)).tolist(), 0
    slots, parts = firsts[numbers] + places // 1, places % 1
    cells = np.stack([slots, weights * (1 - parts), slots + 1, parts], 1).reshape(-1, 2)
    kept = (cells[:, 1] > 0) & (numbers >= 0).repeat(2)
    sizes = np.bincount(owners := owners.repeat(2)[kept], minlength=labels)
    found = np.zeros((labels, sizes.max(initial=0), 2), np.float32)
    found[owners, ranges(np.zeros_like(sizes), sizes)] = cells[kept]
    return found[:, :MOST_SLOTS], dates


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
