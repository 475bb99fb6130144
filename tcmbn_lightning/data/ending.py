"""Where a table really ends. Its last row can be a stray, or lie in a period that has only just begun."""

from collections import Counter
from dataclasses import replace

import numpy as np

from streamkit.arrays import Floats
from streamkit.tables.moments import just_after, shown_moment, tick_of, usual_silence
from tcmbn_lightning.data.log import EventLog

# Strays are at most one event in so many, in a table of at least so many entities.
STRAY_ONE_IN, FEWEST_ENTITIES = 100, 20
# The silence before them is so many times the usual one, and this part of the time since the median event.
STRAY_SILENCES, STRAY_SHARE = 10, 0.1
# A last period that lacks more than this part of a horizon would be taken for a slump.
MOST_MISSING = 0.1


def without_strays(log: EventLog) -> EventLog:
    """A few events long after all the others, as from a mistyped year."""
    times = log.events.times
    if not (most := len(times) // STRAY_ONE_IN) or len(log.events.entities) < FEWEST_ENTITIES:
        return log
    parted = np.partition(times, [len(times) // 2, -most - 1])
    latest = np.sort(parted[-most - 1 :])
    for last in np.flatnonzero(np.diff(latest) > STRAY_SHARE * (latest[:-1] - parted[len(times) // 2])):
        if latest[last + 1] - latest[last] > STRAY_SILENCES * usual_silence(times[times <= latest[last]]) > 0:
            return _cut(log, latest[last + 1], "long after all the others")
    return log


def without_unfinished_period(log: EventLog, unrounded: Floats, horizon: float, as_of: float | None) -> EventLog:
    """Of those that a resolution makes. `unrounded` are the table's latest times before it."""
    last = log.events.times.max()
    end = just_after(last, tick_of(log.events.times, log.schema.time_unit))
    is_whole = end - unrounded.max() - usual_silence(unrounded) <= MOST_MISSING * horizon
    return log if is_whole or (as_of is not None and as_of > last) else _cut(log, last, "in an unfinished period")


def _cut(log: EventLog, moment: float, why: str) -> EventLog:
    kept, since = log.before(moment), shown_moment(moment, log.schema.time_unit)
    later = Counter({f"events from {since} on, {why}": len(log.events.times) - len(kept.events.times)})
    return replace(kept, provenance=replace(log.provenance, left_out=log.provenance.left_out + later))
