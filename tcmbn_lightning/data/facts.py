"""The features of events and of entities, as one sparse list of facts each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streamkit.arrays import Floats, Indices, first_from, offsets_of
from streamkit.tables.ids import id_key
from streamkit.tables.kinds import Kind

ARRAYS = "starts", "times", "terms", "values"
FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Term(NamedTuple):
    """A feature's number or date, or one of its categories. A number that has a category is that label's value."""

    feature: str
    kind: Kind
    category: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        """What is the same however a file spells it."""
        category = id_key(self.category).casefold()
        return self.feature.casefold(), self.kind, FLAGS.get(category, category)


class Found(NamedTuple):
    """Some facts: the event or entity that each is of, which of the names it has, and its value."""

    places: Indices
    terms: NDArray[np.integer]
    values: Floats
    names: list[Term]


@dataclass(frozen=True)
class Facts:
    """Owner o's are rows `starts[o]` to `starts[o + 1]`, in time order. An entity's own are known from the start."""

    starts: Indices
    times: Floats
    terms: NDArray[np.int32]
    values: Floats
    names: list[Term]

    @classmethod
    def of(cls, parts: Iterable[Found], starts: Indices, times: Floats) -> Facts:
        """`starts` and `times` are those of the places."""
        parts = [Found(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0), []), *parts]
        firsts = offsets_of(np.array([len(part.names) for part in parts]))
        terms = np.concatenate([part.terms + first for part, first in zip(parts, firsts, strict=False)]).astype(
            np.int32
        )
        places, values = (np.concatenate([part[field] for part in parts]) for field in (0, 2))
        order, names = np.argsort(places, kind="stable"), [name for part in parts for name in part.names]
        return cls(places[order].searchsorted(starts), times[places[order]], terms[order], values[order], names)

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name.feature for name in self.names))

    def first_after(self, moments: Floats, owners: Indices) -> Indices:
        return first_from(self.times, self.starts[owners], self.starts[owners + 1], np.nextafter(moments, np.inf))

    def categories(self, feature: str) -> NDArray[np.object_]:
        """Each owner's, or None."""
        own = np.array([name.category if name[:2] == (feature, "category") else None for name in self.names], object)
        found, rows = np.full(len(self.starts) - 1, None), np.flatnonzero(pd.notna(own)[self.terms])
        found[self.starts.searchsorted(rows, "right") - 1] = own[self.terms[rows]]
        return found


@dataclass(frozen=True)
class Side:
    """What is known beside the events. It is never cut by time, so a reader must stop at its own moment."""

    of_events: Facts
    of_entities: Facts
    ends: Floats
    """Of each owner, or infinite."""
    owners: Indices
    """Of each sequence."""

    def of_sequences(self, sequences: np.ndarray) -> Side:
        return replace(self, owners=self.owners[sequences])

    def packed(self) -> tuple[dict[str, np.ndarray], list[list[Term]]]:
        both = self.of_events, self.of_entities
        arrays = {f"{n}.{name}": getattr(facts, name) for n, facts in enumerate(both) for name in ARRAYS}
        return arrays | {"ends": self.ends, "owners": self.owners}, [facts.names for facts in both]

    @classmethod
    def unpacked(cls, arrays: dict[str, Any], names: list[list[Any]]) -> Side:
        """Takes its own out of the arrays."""
        of_events, of_entities = (
            Facts(**{name: arrays.pop(f"{n}.{name}") for name in ARRAYS}, names=[Term(*name) for name in own])
            for n, own in enumerate(names)
        )
        return cls(of_events, of_entities, arrays.pop("ends"), arrays.pop("owners"))


def of_column(feature: str, kind: Kind, places: Indices, cells: Floats, categories: Sequence[str] = ()) -> Found:
    """A place's mean, or its distinct categories. The places are sorted, and a cell of NaN is a gap."""
    places, cells = places[filled := ~np.isnan(cells)], cells[filled]
    if kind != "category":
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        means = np.add.reduceat(cells, firsts) / np.diff(firsts, append=len(cells))
        return Found(places[firsts], np.zeros(len(firsts), np.int32), means, [Term(feature, kind)])
    spellings = [Term(feature, kind, category) for category in categories]
    codes, _ = pd.factorize(np.array([name.key[2] for name in spellings], object))
    names = [spellings[first] for first in np.unique(codes, return_index=True)[1]]
    places, terms = np.divmod(pd.unique(places * len(names) + codes[cells.astype(np.int64)]), max(len(names), 1))
    return Found(places, terms, np.ones(len(places)), names)


def of_frame(features: pd.DataFrame, kinds: dict[str, Kind]) -> Iterator[Found]:
    """Each row is a place."""
    for feature, cells in features.items():
        codes, categories = pd.factorize(cells, sort=True) if kinds[feature] == "category" else (None, ())
        numbers = cells.to_numpy(float) if codes is None else np.where(codes < 0, np.nan, codes)
        yield of_column(feature, kinds[feature], np.arange(len(cells)), numbers, list(categories))


def timeless(parts: Iterable[Found], owners: int) -> Facts:
    return Facts.of(parts, np.arange(owners + 1), np.full(owners, -np.inf))
