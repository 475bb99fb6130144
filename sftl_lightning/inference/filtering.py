"""The one pass: at each timestamp, predict its objects, score its entries, fit the factors, and correct the states."""

from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import blanks, compiled_loop, inlined
from sftl_lightning.inference.forms import Form, add_evidence, entry_moments, slopes_of
from sftl_lightning.inference.kalman import Scratch, advance, condition, factor_covariance, project
from sftl_lightning.inference.matern import Dynamics
from sftl_lightning.inference.matrices import clear, dot, invert, multiply, pack_moments, packed_index
from sftl_lightning.inference.records import History, Objects
from streamkit.arrays import Flags, Floats, Indices


class Rules(NamedTuple):
    sweeps: int
    sweep_order: Indices
    noise_shape: float
    noise_rate: float
    noise_memory: float
    outlier_limit: float


class Chunk(NamedTuple):
    """Whole timestamps in order, with a timestamp's learned entries before those that are only scored."""

    times: Floats
    objects: Indices
    values: Floats
    learned: Flags
    means: Floats
    """This and the next are filled in, before each entry is learned."""
    variances: Floats
    noises: Floats


class Slots(NamedTuple):
    """Room for the objects of one timestamp, mode after mode."""

    objects: Indices
    mode_starts: Indices
    of_entries: Indices
    targets: Floats
    states: Floats
    crosses: Floats
    prior_means: Floats
    prior_precisions: Floats
    means: Floats
    covariances: Floats
    moments: Floats
    messages: Floats
    row: Floats

    @classmethod
    def of(cls, count: int, entries: int, modes: int, rank: int, size: int, width: int) -> Slots:
        numbers = blanks(count, modes + 1, (entries, modes), dtype=np.int64)
        each = [(size + 1, size), (rank, size), (rank,), (rank, rank), (rank,), (rank, rank), (width,), (width,)]
        return cls(*numbers, *blanks(entries, *((count, *shape) for shape in each), width))


@compiled_loop()
def filter_chunk(
    prior: Dynamics,
    form: Form,
    rules: Rules,
    objects: Objects,
    noise: Floats,
    history: History,
    step: int,
    chunk: Chunk,
    slots: Slots,
    scratch: Scratch,
) -> int:
    """Update `objects`, `history`, the core's evidence, and `noise`: the Gamma's a - a0 and b - b0.

    The history is written from row `step`. Returns the row after the last.
    """
    stop = 0
    while stop < len(chunk.times):
        start, time, learned = stop, chunk.times[stop], chunk.learned[stop]
        while stop < len(chunk.times) and chunk.times[stop] == time and chunk.learned[stop] == learned:
            stop += 1
        rows, targets = slots.of_entries[: stop - start], slots.targets[: stop - start]
        _assign_slots(chunk.objects[start:stop], objects.slots, slots)
        _predict(prior, objects, time, slots, scratch)
        entry_moments(form, slots.moments, rows, slots.row, chunk.means[start:stop], chunk.variances[start:stop])
        noise_variance = (rules.noise_rate + noise[1]) / (rules.noise_shape + noise[0])
        for entry in range(start, stop):
            chunk.variances[entry] += noise_variance
            limit = rules.outlier_limit * np.sqrt(chunk.variances[entry])
            mean = chunk.means[entry]
            targets[entry - start] = min(max(chunk.values[entry], mean - limit), mean + limit)
        if learned:
            noise_variance = _fit(form, rules, noise, rows, targets, slots)
            _correct(objects, history, step, time, slots, scratch)
            step += slots.mode_starts[-1] if len(history.times) else 0
        for entry in range(start, stop):
            chunk.noises[entry] = noise_variance
    return step


@inlined()
def _assign_slots(entries: Indices, last_slots: Indices, slots: Slots) -> None:
    """Give each object of these entries one slot."""
    count = 0
    for mode in range(entries.shape[1]):
        slots.mode_starts[mode] = count
        for entry in range(len(entries)):
            number = entries[entry, mode]
            if last_slots[number] >= count or slots.objects[last_slots[number]] != number:
                last_slots[number], slots.objects[count] = count, number
                count += 1
            slots.of_entries[entry, mode] = last_slots[number]
    slots.mode_starts[-1] = count


@inlined()
def _predict(prior: Dynamics, objects: Objects, time: float, slots: Slots, scratch: Scratch) -> None:
    for slot in range(slots.mode_starts[-1]):
        number, state, precision = slots.objects[slot], slots.states[slot], slots.prior_precisions[slot]
        mode, mean = objects.modes[number], slots.prior_means[slot]
        x = prior.rates[mode] * (time - objects.times[number])
        advance(prior.series, x, objects.states[number], state, True, scratch)
        project(prior.stationary[mode], objects.prior_means[number], state, slots.crosses[slot], mean)
        factor_covariance(slots.crosses[slot], precision)
        pack_moments(mean, precision, slots.moments[slot])
        invert(precision)


@inlined()
def _fit(form: Form, rules: Rules, noise: Floats, rows: Indices, targets: Floats, slots: Slots) -> float:
    """Sweep the modes in turn, always from the newest moments. Returns the noise variance."""
    kept = np.exp(-len(targets) / rules.noise_memory)
    shape, rate = kept * noise[0], kept * noise[1]
    precision = (rules.noise_shape + noise[0]) / (rules.noise_rate + noise[1])
    for _ in range(rules.sweeps):
        for mode in rules.sweep_order:
            _collect_messages(form, rows, targets, mode, slots)
            for slot in range(slots.mode_starts[mode], slots.mode_starts[mode + 1]):
                _fit_factor(slot, precision, slots)
        noise[0] = shape + len(targets) / 2
        noise[1] = rate + _squared_error(form.rank, targets, rules.sweep_order[-1], slots) / 2
        precision = (rules.noise_shape + noise[0]) / (rules.noise_rate + noise[1])
    if form.tucker:
        for entry in range(len(targets)):
            add_evidence(form.first, precision * targets[entry], slots.moments, rows[entry])
            add_evidence(form.second, precision, slots.moments, rows[entry])
    return 1 / precision


@inlined()
def _collect_messages(form: Form, rows: Indices, targets: Floats, mode: int, slots: Slots) -> None:
    """Σ y z and Σ Z over each object's entries."""
    for slot in range(slots.mode_starts[mode], slots.mode_starts[mode + 1]):
        clear(slots.messages[slot])
    slopes = slots.row
    for entry in range(len(targets)):
        slopes_of(form, slots.moments, rows[entry], mode, slopes)
        for r in range(form.rank):
            slopes[r] *= targets[entry]
        message = slots.messages[rows[entry, mode]]
        for i in range(len(message)):
            message[i] += slopes[i]


@inlined()
def _fit_factor(slot: int, precision: float, slots: Slots) -> None:
    """V = (J + τ ΣZ)⁻¹ and ū = V (J ū⁻ + τ Σ y z)."""
    J, V, mean, message = slots.prior_precisions[slot], slots.covariances[slot], slots.means[slot], slots.messages[slot]
    rank, natural = len(mean), slots.row
    for i in range(rank):
        natural[i] = dot(J[i], slots.prior_means[slot]) + precision * message[i]
        V[i, i] = J[i, i] + precision * message[packed_index(rank, i, i)]
        for j in range(i):
            V[i, j] = V[j, i] = J[i, j] + precision / 2 * message[packed_index(rank, i, j)]
    invert(V)
    for i in range(rank):
        mean[i] = dot(V[i], natural)
    pack_moments(mean, V, slots.moments[slot])


@inlined()
def _squared_error(rank: int, targets: Floats, mode: int, slots: Slots) -> float:
    """Σ E (y - f)², from the messages to the mode that was fitted last."""
    total = dot(targets, targets)
    for slot in range(slots.mode_starts[mode], slots.mode_starts[mode + 1]):
        message, moments = slots.messages[slot], slots.moments[slot]
        total += dot(message[rank:], moments[rank:]) - 2 * dot(message[:rank], moments)
    return max(total, 0.0)


@inlined()
def _correct(objects: Objects, history: History, first_step: int, time: float, slots: Slots, scratch: Scratch) -> None:
    """g = J(ū - ū⁻) and C = J - J V J."""
    for slot in range(slots.mode_starts[-1]):
        number, J, JV, correction = slots.objects[slot], slots.prior_precisions[slot], scratch.square, slots.row
        if len(history.times):
            step = first_step + slot
            correction, history.times[step] = history.corrections[step], time
            history.previous[step], objects.latest[number] = objects.latest[number], step
        multiply(J, slots.covariances[slot], JV)
        for i in range(len(J)):
            correction[i] = dot(J[i], slots.means[slot]) - dot(J[i], slots.prior_means[slot])
            for j in range(i + 1):
                correction[packed_index(len(J), i, j)] = J[i, j] - dot(JV[i], J[j])
        condition(slots.states[slot], slots.crosses[slot], correction, objects.states[number], scratch)
        objects.times[number] = time
        objects.steps[number] += 1
