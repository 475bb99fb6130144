"""What an entity has done so far, as numbers: for each event, and for each label that it has had by then.

A row depends only on its sequence's events up to its own, and reaches back past the start of its window.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkit.compiling import jit
from tcmbn_lightning.data.windows import FIRST_TARGET, ORIGIN, START, STOP
from tcmbn_lightning.nn.kernels.compiled import Floats, Indices, f32

EVENT_FEATURES, PAIR_FEATURES = 14, 20
# The first columns of a pair's features: its share of all events, and of recent ones at each decay.
SHARES, NOW, RECENCY, SEEN, GROUP_SHARE = range(3), 3, 4, 5, 6
DECAYS = 0.97, 0.8
# Further back than this many events, the slower decay leaves less than float32 can hold.
MEMORY = 600
FADED = np.array(DECAYS)[:, None] ** np.arange(MEMORY + 1) * (np.arange(MEMORY + 1) < MEMORY)
# What followed events like the present one is sought among this many, the older counting less.
PRECEDENTS, PRECEDENT_DECAY = 64, 0.95
# In median gaps. It keeps the logarithm of no time at all finite.
INSTANT = 0.01

Doubles = NDArray[np.float64]
compiled = jit(error_model="numpy", inline="always")


class Tally(NamedTuple):
    """One sequence so far, by label."""

    counts: Indices
    faded: Doubles
    """[labels, decays], as of the label's latest event."""
    events: Indices
    """[labels, 4]: its latest three events, latest first, and then its first."""
    group_counts: Indices
    seen: Indices
    """The labels in the order that they first came."""


@compiled
def _count(tally: Tally, event: int, held: NDArray[np.int32], groups: Indices, distinct: int) -> int:
    for label in held:
        when = tally.events[label]
        if not tally.counts[label]:
            tally.seen[distinct], when[:3], when[3], tally.faded[label] = label, -MEMORY, event, 0
            distinct += 1
        for decay in range(len(DECAYS)):
            tally.faded[label, decay] = 1 + tally.faded[label, decay] * FADED[decay, min(event - when[0], MEMORY)]
        when[0], when[1], when[2] = event, when[0], when[1]
        tally.counts[label] += 1
        tally.group_counts[groups[label]] += 1
    return distinct


@compiled
def _precedents(
    origin: int, event: int, starts: Indices, ids: NDArray[np.int32], tally: Tally, followed: Doubles
) -> tuple[float, float]:
    """Add up what followed earlier events, by their likeness to this one. Gives their weight, and the last likeness."""
    size, total, likeness = starts[event + 1] - starts[event], 0.0, 0.0
    for earlier in range(max(origin, event - PRECEDENTS), event):
        common = 0
        for row in range(starts[earlier], starts[earlier + 1]):
            common += tally.events[ids[row], 0] == event
        likeness = common / max(size + starts[earlier + 1] - starts[earlier] - common, 1)
        if common:
            weight = likeness**3 * PRECEDENT_DECAY ** (event - 1 - earlier)
            total += weight
            for row in range(starts[earlier + 1], starts[earlier + 2]):
                followed[ids[row]] += weight
    return total, likeness


@compiled
def _log_odds(count: float, total: float, rate: float) -> float:
    """Of a share smoothed towards the rate, against the rate's own."""
    return np.log(f32((count + rate) * (1 - rate) / ((max(total - count, 0) + 1 - rate) * rate))) / 2


@compiled
def _log(value: float) -> float:
    return np.log(f32(value))


@compiled
def _describe_pair(
    out: Floats, tally: Tally, label: int, event: int, so_far: int, times: Doubles, unit: float, rate: float
) -> None:
    count, (last, before, third, first) = tally.counts[label], tally.events[label]
    ago, since = event - last, (times[event] - times[last]) / unit
    out[0] = _log_odds(count, so_far, rate)
    for decay in range(len(DECAYS)):
        total = (1 - FADED[decay, min(so_far, MEMORY)]) / (1 - DECAYS[decay])
        out[1 + decay] = _log_odds(tally.faded[label, decay] * FADED[decay, min(ago, MEMORY)], total, rate)
    out[NOW], out[RECENCY], out[SEEN] = ago == 0, 1 / (1 + ago), 1
    out[7], out[8] = event - 1 in (last, before), event - 2 in (last, before, third)
    out[9], out[10], out[11] = _log(count) / 2, _log(1 + ago) / 2, _log(since + INSTANT) / 4
    out[12], out[13] = _log(1 + (times[event] - times[first]) / unit) / 2 - 1, _log(rate / (1 - rate)) / 3
    out[14] = count == 1
    if count > 1:
        interval = (times[last] - times[before]) / unit
        out[15], out[16] = _log(last - before) / 2, _log(interval + INSTANT) / 3
        out[17] = _log((times[last] - times[first]) / unit / (count - 1) + INSTANT) / 3
        out[18] = min(since / interval, 3)


@compiled
def _log_gap(times: Doubles, origin: int, event: int, unit: float) -> float:
    return np.log((times[event] - times[event - 1]) / unit + INSTANT**2) if event > origin else 0.0


@compiled
def _most_pairs(windows: Indices, starts: Indices, ids: NDArray[np.int32], labels: int) -> int:
    """As if each row had had all of its window's labels."""
    most, marks = 0, np.full(labels, -1)
    for number, window in enumerate(windows):
        for label in ids[starts[window[ORIGIN]] : starts[window[STOP] - 1]]:
            most += (marks[label] != number) * (window[STOP] - window[FIRST_TARGET])
            marks[label] = number
    return most


@jit("(i8[:, ::1], b1[::1], f8[::1], i8[::1], i4[::1], f4[::1], i8[::1], f8)", error_model="numpy")
def describe(
    windows: Indices,
    wanted: NDArray[np.bool_],
    times: Doubles,
    starts: Indices,
    ids: NDArray[np.int32],
    rates: Floats,
    groups: Indices,
    unit: float,
) -> tuple[Floats, Floats, Indices, Indices]:
    """For the wanted rows of a batch: their features, their pairs' features, and each pair's row and label.

    Args:
        rates: each label's share of training events, strictly between 0 and 1.
        groups: each label's group, as a number below the number of labels.
        unit: the median gap in training.
    """
    labels, most = len(rates), _most_pairs(windows, starts, ids, len(rates))
    of_events, of_pairs = np.zeros((wanted.sum(), EVENT_FEATURES), f32), np.zeros((most, PAIR_FEATURES), f32)
    pair_rows, pair_labels, followed = np.empty(most, np.int64), np.empty(most, np.int64), np.zeros(labels)
    whole = np.zeros((3, labels), np.int64)
    tally = Tally(whole[0], np.zeros((labels, len(DECAYS))), np.zeros((labels, 4), np.int64), whole[1], whole[2])
    place = row = pair = 0
    for window in windows:
        origin, distinct, pace = window[ORIGIN], 0, np.zeros(len(DECAYS))
        for event in range(origin, window[STOP] - 1):
            known = distinct
            distinct = _count(tally, event, ids[starts[event] : starts[event + 1]], groups, distinct)
            if event + MEMORY < window[START]:
                continue
            so_far, log_gap = event - origin + 1, _log_gap(times, origin, event, unit)
            for decay in range(len(DECAYS)):
                pace[decay] += (log_gap - pace[decay]) * (1 - DECAYS[decay]) / (1 - FADED[decay, min(so_far, MEMORY)])
            place += event >= window[START]
            if event < window[START] or not wanted[place - 1]:
                continue
            precedents, likeness = _precedents(origin, event, starts, ids, tally, followed)
            out, elapsed = of_events[row], 1 + (times[event] - times[origin]) / unit
            out[0], out[1], out[2], out[3] = _log(so_far) / 2 - 1, 1 / so_far, _log(elapsed) / 2 - 1, log_gap / 2
            out[4], out[5] = _log_gap(times, origin, event - 1, unit) / 2, _log(elapsed / so_far) / 2
            out[6], out[7], out[8] = pace[0] / 2, pace[1] / 2, _log(1 + starts[event + 1] - starts[event]) - 1
            out[9], out[10] = _log(1 + (starts[event + 1] - starts[origin]) / so_far) - 1, _log(1 + distinct) - 1.5
            out[11], out[12], out[13] = _log(1 + distinct - known), likeness, _log(1 + precedents)
            for label in tally.seen[:distinct]:
                out, count = of_pairs[pair], tally.counts[label]
                _describe_pair(out, tally, label, event, so_far, times, unit, rates[label])
                out[GROUP_SHARE] = 2 * count / tally.group_counts[groups[label]]
                out[19] = 2 * (followed[label] - precedents * count / so_far) / (precedents + 0.5)
                pair_rows[pair], pair_labels[pair], followed[label] = row, label, 0
                pair += 1
            row += 1
        for label in tally.seen[:distinct]:
            tally.counts[label] = tally.group_counts[groups[label]] = 0
    return of_events, of_pairs[:pair], pair_rows[:pair], pair_labels[:pair]
