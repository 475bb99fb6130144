"""Which categories and ranges of numbers a model reads."""

import numpy as np
import pandas as pd

from streamkit.arrays import Flags, Floats, Indices
from tcmbn_lightning.data.facts import Facts, Term
from tcmbn_lightning.data.schema import Vocabulary

AGE_KNOTS, KNOTS, VALUE_KNOTS, CASES_A_KNOT = 20, 10, 4, 10


def vocabulary_of(facts: Facts, rows: Indices, moments: Floats, fewest: int, most: int) -> Vocabulary:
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


def term_numbers(facts: Facts, vocabulary: Vocabulary, hidden: str | None = None) -> Indices:
    """For each of the facts' names, its place in the vocabulary, or -1."""
    numbers = {Term(*term).key: number for number, term in enumerate(vocabulary.terms) if term[0] != hidden}  # type: ignore[arg-type]
    return np.array([numbers.get(name.key, -1) for name in facts.names], np.int64)


def dates_in(facts: Facts, rows: Indices) -> Floats:
    return np.where(_is_date(facts)[facts.terms[rows]], facts.values[rows], -np.inf)


def _is_date(facts: Facts) -> Flags:
    return np.array([name.kind == "date" for name in facts.names], bool)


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
