"""A source's events with all its labels, as the cache keeps them."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from streamkit.arrays import Indices
from streamkit.errors import UserError
from streamkit.tables.ids import id_key, look_alikes
from tcmbn_lightning.data.coded_rows import CodedRows
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.facts import Side
from tcmbn_lightning.data.grouping import are_targets, matched_places, to_events
from tcmbn_lightning.data.periods import Periods
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.sources.plain_table import Attributes, PlainTable, Provenance

MAX_SEQUENCE_EVENTS = 2_000_000


@dataclass(frozen=True)
class EventLog:
    events: Events
    schema: Schema
    label_counts: Indices
    """How many of the table's events hold each label, before any as-of moment."""
    provenance: Provenance
    periods: Periods | None = None
    """Where it is split by time."""
    of_labels: Attributes | None = None
    targets: list[str] = field(default_factory=list)

    def before(self, moment: float) -> EventLog:
        events = self.events.before(moment)
        counts = np.bincount(events.label_ids, minlength=len(self.label_counts))
        return replace(
            self, events=events, label_counts=counts, schema=replace(self.schema, median_gap=events.median_gap())
        )

    def common_labels(self, least: int, most: int | None) -> list[int]:
        """The labels of at least so many events, and of those the most frequent."""
        ranked = np.argsort(-self.label_counts, kind="stable")[: most or None]
        chosen = np.sort(ranked[self.label_counts[ranked] >= max(least, 1)])
        if not len(chosen):
            raise UserError(
                f"No label is in {least:,} events of {self.provenance.origin}: the most frequent is in "
                f"{self.label_counts.max():,}. Lower --data.min_label_count."
            )
        return chosen.tolist()

    def spelled_as(self, known: list[str]) -> EventLog:
        """Beside one empty cell, pandas turns the label 7 into 7.0. Each takes the spelling that is known."""
        if self.schema.labels is known:
            return self
        own = set(self.schema.labels)
        spellings = {id_key(name): name for name in known if name not in own}
        unknown = own - set(known)
        labels = [spellings.get(id_key(name), name) if name in unknown else name for name in self.schema.labels]
        return replace(self, schema=replace(self.schema, labels=labels))

    def with_only_targets(self) -> EventLog:
        """The events that hold any, and each entity's first. The other labels stay among the facts."""
        if not (targets := self.targets):
            return self
        schema = self.schema
        kept = are_targets(schema.labels, schema.groups, targets)
        events = self.events.relabelled(np.where(kept, kept.cumsum() - 1, -1).astype(np.int32))
        holds = np.diff(events.label_starts) > 0
        holds[events.starts[:-1]] = True
        labels, groups = list(compress(schema.labels, kept)), list(compress(schema.groups, kept))
        events, provenance = events.only(holds), replace(self.provenance, notes=[*self.provenance.notes])
        provenance.notes.append(f"labels that are inputs and no targets: {len(kept) - len(labels):,}")
        schema = replace(schema, labels=labels, groups=groups, median_gap=events.median_gap())
        return replace(self, events=events, schema=schema, label_counts=self.label_counts[kept], provenance=provenance)

    def packed(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays: dict[str, Any] = vars(self.events) | {"label_counts": self.label_counts}
        facts = {"entities": arrays.pop("entities").tolist(), "schema": asdict(self.schema), "periods": self.periods}
        more, facts["side"] = side.packed() if (side := arrays.pop("side")) else ({}, None)
        if table := self.of_labels:
            names = None if table.special is None else table.special.to_dict()
            facts["of_labels"] = vars(table) | {"features": table.features.to_dict("split"), "special": names}
        arrays = {name: own for name, own in (arrays | more).items() if own is not None}
        return arrays, facts | {"provenance": vars(self.provenance), "targets": self.targets}

    @classmethod
    def unpacked(cls, arrays: dict[str, Any], facts: dict[str, Any]) -> EventLog:
        label_counts, provenance = arrays.pop("label_counts"), Provenance(**facts["provenance"])
        provenance.left_out = Counter(provenance.left_out)
        side, periods = facts["side"] and Side.unpacked(arrays, facts["side"]), facts["periods"]
        events = Events(entities=np.array(facts["entities"], object), **arrays, side=side)
        if table := facts.get("of_labels"):
            names = table["special"] and pd.Series(table["special"])
            table = Attributes(**table | {"features": pd.DataFrame(**table["features"]), "special": names})
        return cls(
            events,
            Schema.of(facts["schema"]),
            label_counts,
            provenance,
            periods and Periods(*periods),
            table,
            facts["targets"],
        )


def to_log(coded: CodedRows, table: PlainTable, targets: list[str] | None) -> EventLog:
    """Uses up `coded.rows`."""
    events, origin = to_events(coded, table, targets), table.provenance.origin
    if (lengths := events.lengths).max() > MAX_SEQUENCE_EVENTS:
        raise UserError(
            f"{origin}: entity {events.entities[lengths.argmax()]!r} has {lengths.max():,} events, "
            f"and the limit is {MAX_SEQUENCE_EVENTS:,}. Give --data.resolution, or cut it into several entities."
        )
    if table.of_labels and table.of_labels.origin != origin:
        matched_places(
            table.of_labels,
            list(compress(coded.labels, are_targets(coded.labels, coded.groups, targets))),
            "labels",
            table,
        )
    for what, names in {"labels": coded.labels, "entities": events.entities}.items():
        if alike := look_alikes(names):  # type: ignore[arg-type]
            shown, more = (
                ", ".join(map(repr, alike[0][:4])),
                f", as do {len(alike) - 1:,} other groups" * (len(alike) > 1),
            )
            table.provenance.notes.append(f"{shown} look alike but are different {what}{more}")
    schema = Schema(coded.labels, coded.groups, q={}, time_unit=table.time_unit, median_gap=events.median_gap())
    counts = np.bincount(events.label_ids, minlength=len(coded.labels))
    return EventLog(events, schema, counts, table.provenance, of_labels=table.of_labels, targets=targets or [])
