"""A few true words on why an entity may have a label, from what the model itself is given."""

from functools import cache, partial

import numpy as np
import pandas as pd

from streamkit.arrays import Indices, offsets_of
from streamkit.tables.moments import shown_span
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.models.tcmbn_plus import TCMBNPlus
from tcmbn_lightning.prediction.asking import Asking

LAST_EVENTS = 8
# Another label is named where having had it raises this one's log-odds by so much.
LEAST_INFLUENCE = 0.15


def reasons(asking: Asking, examples: Examples, batch: Batch, rows: Indices, labels: Indices) -> list[str]:
    """For these cells, which are in the order of the examples."""
    if not len(rows):
        return []
    events, schema, tallies = asking.events, asking.schema, asking.batches.tallies(examples)
    had = np.arange(examples.size).repeat(np.diff(tallies.offsets)) * len(schema.labels) + tallies.rows["label"]
    places = pd.Index(had).get_indexer(rows * len(schema.labels) + labels)
    is_new, found = places < 0, np.empty(len(rows), object)
    found[is_new] = _of_new(asking, batch, rows[is_new], labels[is_new])

    rows, labels, own = rows[~is_new], labels[~is_new], tallies.rows[places[~is_new]]
    so_far = examples.latest + 1 - events.starts[examples.entities]
    looked_at = np.minimum(so_far, LAST_EVENTS)
    in_last_events = events.label_counts(examples.latest + 1 - looked_at, examples.latest, len(schema.labels))
    lately = in_last_events[rows, labels] if len(rows) else rows
    first, last = events.times[own["first"]], events.times[own["last"]]
    ago = np.full(len(rows), np.nan) if asking.as_of is None else asking.as_of - last
    facts = own["count"], so_far[rows], lately.astype(int), (last - first) / np.maximum(own["count"] - 1, 1), ago
    span = cache(partial(shown_span, unit=schema.time_unit))
    found[~is_new] = [
        (f"{recent} of the last {LAST_EVENTS} events" if recent and total > LAST_EVENTS else _of_all(count, total))
        + (f", about every {span(interval)}" if count > 2 else "")
        + (f", last {span(since)} ago" if since >= 0 else "")
        for count, total, recent, interval, since in zip(*(part.tolist() for part in facts), strict=True)
    ]
    return found.tolist()


def _of_all(count: int, total: int) -> str:
    return "in its only event" if total == 1 else f"{count:,} of {total:,} events"


def _of_new(asking: Asking, batch: Batch, rows: Indices, labels: Indices) -> list[str]:
    schema, unit = asking.schema, asking.schema.time_unit
    if batch.trends and schema.clock:
        shares, whose = (
            asking.batches.trends.bestsellers[0, labels].tolist(),
            "entities" if schema.horizon else "events",
        )
        among = f"{whose} had it in the last {shown_span(schema.clock.span, unit)}"
    else:
        shares, among = [schema.rates[label] for label in labels], "events have it"
    return [
        f"goes with {schema.shown[other]}"
        if other >= 0
        else f"{share:.0%} of {among}"
        if share >= 0.01
        else f"under 1% of {among}"
        for share, other in zip(shares, _companions(asking, batch, rows, labels).tolist(), strict=True)
    ]


def _companions(asking: Asking, batch: Batch, rows: Indices, labels: Indices) -> Indices:
    """Of the labels that the entity has had, the one without which the model would lower each of these most, or -1."""
    found = np.full(len(rows), -1)
    if not isinstance(model := asking.model, TCMBNPlus):
        return found
    owners, had, influences = (
        own.numpy(force=True) for own in model.encoder.influences(batch.counts, batch.habits, batch.described)
    )
    to_tilts, size = model.encoder.to_tilts.weight.numpy(force=True), len(batch.gaps)
    pairs, cells = (offsets_of(np.bincount(own, minlength=size)) for own in (owners, rows))
    for example in np.intersect1d(owners, rows):
        own, asked = slice(*pairs[example : example + 2]), slice(*cells[example : example + 2])
        lifts = influences[own] @ to_tilts.take(labels[asked], 0, mode="clip").T
        found[asked] = np.where(lifts.max(0) >= LEAST_INFLUENCE, had[own][lifts.argmax(0)], -1)
    return found
