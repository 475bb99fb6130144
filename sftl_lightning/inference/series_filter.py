"""The one pass over the series' own parts.

A series' value is its own part + its loadings · its group's courses + noise. Each own part and each course is a chain:
a Gaussian process with its own state. At a timestamp the chains are updated jointly and
exactly, and then taken as independent again. For a series without courses this is the exact Kalman filter.
"""

import math
from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import blanks, compiled_loop, helper, inlined, vector_helper
from sftl_lightning.inference.kernels import (
    Kernel,
    Step,
    kept_row,
    leave_unexplained,
    mean_of,
    move,
    move_state,
    multiply,
    set_features,
    set_transition,
)
from sftl_lightning.inference.matrices import add_scaled, clear, dot, invert, set_scaled
from streamkit.arrays import Flags, Floats, Indices

# In standard deviations. One series moves its courses by no more.
SURPRISE = 4.0
# A level jumps once a CUSUM of such errors, each less the allowance, passes the limit: after four large ones.
ALLOWANCE, CUSUM_LIMIT, JUMPS = 0.75, 12.0, (9.0, 1e8)
# So many times the outlier limit off, a value is a glitch that teaches nothing.
GLITCH = 3.0
POOLING_ROUNDS, TINY = 3, 1e-12
# A series' width is the mean size of about so many latest errors, over what the model expected.
WIDTH_MEMORY, SMALLEST_WIDTH = 300, 1e-6
# At first it moves fast, since a series that tuning did not see may be in any unit, and again after a jump.
FIRST_STEPS, FIRST_RATE, AGE_AFTER_JUMP = 40, 0.25, 30


class Chains(NamedTuple):
    """The courses, then the series."""

    variances: Floats
    """Of each coordinate's term."""
    noises: Floats
    courses: Indices
    """The chain of its group's first course, or -1. The others follow that."""
    loadings: Floats
    patiences: Floats
    """How many times the usual evidence a jump needs."""
    states: Floats
    times: Floats
    steps: Indices
    latest: Indices
    widths: Floats
    ages: Indices
    """Of the width."""
    cusums: Floats
    """Upwards and downwards."""


class Steps(NamedTuple):
    """Every correction m += P h g, P -= P h C hᵀP, linked to its chain's previous one."""

    times: Floats
    gains: Floats
    precisions: Floats
    jumps: Floats
    """The variance that was first added to the level."""
    widths: Floats
    previous: Indices


class Readings(NamedTuple):
    """Whole timestamps in order, with one series' readings of a timestamp side by side."""

    times: Floats
    chains: Indices
    values: Floats
    learned: Flags
    means: Floats
    """This and the next are filled in, before each reading is learned."""
    stds: Floats
    cycles: Floats
    """The part of the mean that the slope and the waves make."""


class Room(NamedTuple):
    """For the chains of one timestamp."""

    chains: Indices
    counts: Indices
    of_courses: Indices
    """By course: its slot, or -1."""
    means: Floats
    variances: Floats
    cycles: Floats
    errors: Floats
    bounds: Floats
    weights: Floats
    clipped: Floats
    messages: Floats
    shifts: Floats
    covariances: Floats
    """Of a group's courses, at the first one's slot."""
    crosses: Floats
    """P h by slot or, for tuning, by step."""

    @classmethod
    def of(cls, slots: int, courses: int, rank: int, crosses: Floats) -> Room:
        floats = blanks(*[slots] * 9, (slots, rank, rank))
        return cls._make([*blanks(slots, slots, dtype=np.int64), np.full(courses, -1), *floats, crosses])


@compiled_loop()
def filter_series(
    kernel: Kernel,
    chains: Chains,
    history: Steps,
    first_step: int,
    readings: Readings,
    limit: float,
    room: Room,
    step: Step,
    is_tuning: bool,
) -> int:
    """The history, if it has rows, is written from `first_step`. Returns the row after the last.

    For tuning every P h is kept, and no level jumps.
    """
    stop = 0
    while stop < len(readings.times):
        start, time, learned = stop, readings.times[stop], readings.learned[stop]
        while stop < len(readings.times) and readings.times[stop] == time and readings.learned[stop] == learned:
            stop += 1
        crosses = room.crosses[first_step if is_tuning else 0 :]
        set_features(kernel, time, step.features)
        slots = _forecast(kernel, chains, readings, start, stop, room, crosses, step)
        if learned:
            _weigh(chains, slots, limit, room)
            _pool(chains, slots, room)
            for slot in range(slots):
                _correct(kernel, chains, history, first_step + slot, slot, limit, not is_tuning, room, crosses[slot])
            first_step += slots if len(history.times) else 0
        for slot in range(slots):
            if room.chains[slot] < len(room.of_courses):
                room.of_courses[room.chains[slot]] = -1
    return first_step


@inlined()
def _forecast(
    kernel: Kernel, chains: Chains, readings: Readings, start: int, stop: int, room: Room, crosses: Floats, step: Step
) -> int:
    """Give each chain a slot, and each reading its forecast. Returns the number of slots."""
    slots, time, learned = 0, readings.times[start], readings.learned[start]
    for entry in range(start, stop):
        chain = readings.chains[entry]
        course = chains.courses[chain]
        if course >= 0 and room.of_courses[course] < 0:
            room.of_courses[course] = slots
            for r in range(chains.loadings.shape[1]):
                _predict(kernel, chains, course + r, time, learned, slots, room, crosses, step)
                slots += 1
        if entry == start or chain != readings.chains[entry - 1]:
            _predict(kernel, chains, chain, time, learned, slots, room, crosses, step)
            slots += 1
        slot = slots - 1
        mean, variance, cycles = room.means[slot], room.variances[slot] + chains.noises[chain], room.cycles[slot]
        for r in range(chains.loadings.shape[1] if course >= 0 else 0):
            shared, loading = room.of_courses[course] + r, chains.loadings[chain, r]
            mean += loading * room.means[shared]
            variance += loading**2 * room.variances[shared]
            cycles += loading * room.cycles[shared]
        readings.means[entry], readings.cycles[entry] = mean, cycles
        readings.stds[entry] = math.sqrt(variance) * chains.widths[chain]
        room.counts[slot] += 1
        room.errors[slot] += (readings.values[entry] - mean - room.errors[slot]) / room.counts[slot]
        room.bounds[slot] = math.sqrt(variance)
    return slots


@vector_helper()
def _predict(
    kernel: Kernel,
    chains: Chains,
    chain: int,
    time: float,
    learned: bool,
    slot: int,
    room: Room,
    crosses: Floats,
    step: Step,
) -> None:
    state, cross, h, waves = chains.states[chain], crosses[slot], step.features, kernel.first_wave
    set_transition(kernel, time - chains.times[chain], step)
    if learned:
        move_state(kernel, step, state, 0, h, cross)
        leave_unexplained(kernel, chains.variances[chain], h, cross)
        chains.times[chain], weights = time, h
    else:
        weights = crosses[slot + 1]
        look_ahead(kernel, chains.variances[chain], state, step, weights, cross)
    room.chains[slot], room.counts[slot], room.errors[slot], mean = chain, 0, 0.0, mean_of(kernel, state)
    room.means[slot], room.variances[slot] = dot(weights, mean), max(dot(h, cross), TINY**2)
    room.cycles[slot] = weights[1] * mean[1] + dot(weights[waves:], mean[waves:])


@vector_helper()
def look_ahead(kernel: Kernel, variances: Floats, state: Floats, step: Step, weights: Floats, cross: Floats) -> None:
    """P h after a step, with the state left alone. The mean there is that of the state times `weights`, Aᵀh."""
    set_scaled(weights, 1.0, step.features)
    move(kernel, step, weights, 1)
    multiply(kernel, state, weights, cross)
    move(kernel, step, cross, 0)
    leave_unexplained(kernel, variances, step.features, cross)


@inlined()
def _weigh(chains: Chains, slots: int, limit: float, room: Room) -> None:
    """A series tells its courses nothing by a glitch, or by a surprise that no other member has half of."""
    for slot in range(slots):
        course = chains.courses[room.chains[slot]]
        if course >= 0 and _surprise(chains, slot, room) > SURPRISE / 2:
            room.counts[room.of_courses[course]] += 1
    for slot in range(slots):
        course = chains.courses[room.chains[slot]]
        if course >= 0:
            most = GLITCH * limit if room.counts[room.of_courses[course]] > 1 else SURPRISE
            room.weights[slot] = (_surprise(chains, slot, room) <= most) / _spread(chains, slot, room)


@helper()
def _surprise(chains: Chains, slot: int, room: Room) -> float:
    return abs(room.errors[slot]) / (room.bounds[slot] * max(chains.widths[room.chains[slot]], 1.0))


@inlined()
def _pool(chains: Chains, slots: int, room: Room) -> None:
    """The courses' shifts and covariances. One series' surprise counts in full only where the others share it."""
    rank = chains.loadings.shape[1]
    for slot in range(slots):
        chain, room.shifts[slot] = room.chains[slot], 0.0
        if chains.courses[chain] >= 0:
            precision, loadings = room.covariances[room.of_courses[chains.courses[chain]]], chains.loadings[chain]
            for r in range(rank):
                add_scaled(precision[r], loadings[r] * room.weights[slot], loadings)
        elif _leads(slot, room):
            for r in range(rank):
                clear(room.covariances[slot, r])
                room.covariances[slot, r, r] = 1 / room.variances[slot + r]
    for slot in range(slots):
        if _leads(slot, room):
            invert(room.covariances[slot])
    for _ in range(POOLING_ROUNDS):
        for slot in range(slots):
            chain, room.messages[slot] = room.chains[slot], 0.0
            if chains.courses[chain] >= 0:
                shared, loadings = room.of_courses[chains.courses[chain]], chains.loadings[chain]
                expected = dot(loadings, room.shifts[shared:])
                bound = SURPRISE * room.bounds[slot] * max(chains.widths[chain], 1.0)
                room.clipped[slot] = min(max(room.errors[slot], expected - bound), expected + bound)
                add_scaled(room.messages[shared : shared + rank], room.clipped[slot] * room.weights[slot], loadings)
        for slot in range(slots):
            for r in range(rank if _leads(slot, room) else 0):
                room.shifts[slot + r] = dot(room.covariances[slot, r], room.messages[slot:])


@helper()
def _leads(slot: int, room: Room) -> bool:
    """Whether this is a group's first course."""
    return room.chains[slot] < len(room.of_courses) and room.of_courses[room.chains[slot]] == slot


@helper()
def _spread(chains: Chains, slot: int, room: Room) -> float:
    """The variance of a series' mean reading, given its courses."""
    return room.variances[slot] + chains.noises[room.chains[slot]] / room.counts[slot]


@inlined()
def _correct(
    kernel: Kernel,
    chains: Chains,
    history: Steps,
    row: int,
    slot: int,
    limit: float,
    may_jump: bool,
    room: Room,
    cross: Floats,
) -> None:
    chain, variance, jump = room.chains[slot], room.variances[slot], 0.0
    if chain < len(room.of_courses):
        r = chain % chains.loadings.shape[1]
        gain, precision = (
            room.shifts[slot] / variance,
            max(1 - room.covariances[slot - r, r, r] / variance, 0.0) / variance,
        )
    else:
        error, width, variance = room.errors[slot], max(chains.widths[chain], 1.0), _spread(chains, slot, room)
        if chains.courses[chain] >= 0:
            # The courses as the other series see them.
            shared, loadings, left = room.of_courses[chains.courses[chain]], chains.loadings[chain], 0.0
            for r in range(len(loadings)):
                left += loadings[r] * dot(loadings, room.covariances[shared, r])
            others = max(1 - left * room.weights[slot], TINY)
            error -= (dot(loadings, room.shifts[shared:]) - left * room.weights[slot] * room.clipped[slot]) / others
            variance += left / others
        bound = limit * room.bounds[slot] * width
        if (
            may_jump
            and _cusum(chains.cusums[chain], error / (math.sqrt(variance) * width))
            > CUSUM_LIMIT * chains.patiences[chain]
        ):
            jump, chains.ages[chain] = min(max(error**2, JUMPS[0] * variance), JUMPS[1]), AGE_AFTER_JUMP
            cross[0] += jump
            clear(chains.cusums[chain])
            gain, precision = error / (variance + jump), 1 / (variance + jump)
        else:
            precision = 0.0 if may_jump and abs(error) > GLITCH * bound * chains.patiences[chain] else 1 / variance
            gain = min(max(error, -bound), bound) * precision
            _follow_width(chains, chain, min(abs(room.errors[slot]), bound) / room.bounds[slot])
    condition(kernel, chains.states[chain], cross, gain, precision, jump)
    chains.steps[chain] += 1
    if len(history.times):
        history.times[row], history.gains[row], history.precisions[row] = chains.times[chain], gain, precision
        history.jumps[row], history.widths[row] = jump, chains.widths[chain]
        history.previous[row], chains.latest[chain] = chains.latest[chain], row


@inlined()
def _cusum(cusums: Floats, surprise: float) -> float:
    surprise = min(max(surprise, -SURPRISE), SURPRISE)
    cusums[0], cusums[1] = max(cusums[0] + surprise - ALLOWANCE, 0.0), max(cusums[1] - surprise - ALLOWANCE, 0.0)
    return max(cusums[0], cusums[1])


@inlined()
def _follow_width(chains: Chains, chain: int, error: float) -> None:
    age, width = chains.ages[chain], chains.widths[chain]
    rate = FIRST_RATE if age < FIRST_STEPS else max(3 / age, 1 / WIDTH_MEMORY)
    if age < WIDTH_MEMORY:
        # A jump that is on its way would soon make a young width huge.
        is_leaning = max(chains.cusums[chain, 0], chains.cusums[chain, 1]) > SURPRISE
        error = min(error, (1 if is_leaning else SURPRISE) * max(width, 1.0))
    chains.widths[chain] = max(width + rate * (error * math.sqrt(math.pi / 2) - width), SMALLEST_WIDTH)
    chains.ages[chain] += 1


@vector_helper()
def condition(kernel: Kernel, state: Floats, cross: Floats, gain: float, precision: float, jump: float) -> None:
    """`cross` already includes the jump."""
    state[0] -= jump
    for i in range(len(cross)):
        row, weight = kept_row(kernel, state, i), precision * cross[i]
        for j in range(len(row)):
            row[j] += weight * cross[j]
    add_scaled(mean_of(kernel, state), gain, cross)
