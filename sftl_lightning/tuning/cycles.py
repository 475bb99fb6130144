"""Which cycles the series have, and which of their harmonics: those that stand out in a fit's errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sftl_lightning.inference.kernels import Term
from sftl_lightning.inference.series_filter import Steps
from sftl_lightning.inference.series_posterior import SeriesPosterior
from streamkit.arrays import Floats, Indices

# In days, each with its most harmonics.
CALENDAR = {1.0: 72, 7.0: 84, 365.25: 12}
MOST_HARMONICS, FEWEST_TURNS, MOST_FOUND = 36, 1.8, 2
# In log likelihood: what a cycle's low harmonics must promise, what one of unknown length must, what any further
# harmonic must, and what one does by chance in each pool.
CYCLE_GAIN, FOUND_GAIN, HARMONIC_GAIN, CHANCE = 6.0, 12.0, 2.0, 0.2
CYCLE_RATIO, LOW = 2.5, 4
# In turns of the cycle: how long its shape lasts at least, and how long passing changes of its low harmonics do.
LASTING, PASSING = 50, (2, 15)
TIMES_AT_ONCE, LONGEST_TRANSFORM = 4096, 2**20


class Innovations(NamedTuple):
    """A fit's errors, in standard deviations. They are white noise where it lacks nothing."""

    times: Floats
    errors: csr_array
    """[chains, times], with each chain's squares summing to 1."""
    pools: Indices

    @classmethod
    def of(cls, posterior: SeriesPosterior) -> Innovations:
        steps = Steps._make(column[: posterior.step_count] for column in posterior.history)
        chains = np.full(posterior.step_count, -1)
        rows, left = posterior.chains.latest[: posterior.count], posterior.chains.steps[: posterior.count]
        read = np.flatnonzero(left)
        owners, rows, left = np.arange(len(read)), rows[read], left[read]
        while len(rows):
            chains[rows] = owners
            owners, rows, left = owners[left > 1], steps.previous[rows[left > 1]], left[left > 1] - 1
        errors = (steps.gains / np.sqrt(steps.precisions + 1e-300)).clip(-4, 4)
        errors /= np.sqrt(np.bincount(chains, errors**2) + 1e-300)[chains]
        times, places = np.unique(steps.times, return_inverse=True)
        pools = np.where(read < posterior.structure.courses, read, posterior.chains.courses[read] + posterior.count)
        return cls(times, csr_array((errors, (chains, places))), np.unique(pools, return_inverse=True)[1])

    def powers(self, frequencies: Floats) -> Floats:
        sums = np.zeros((len(self.pools), len(frequencies)), complex)
        for start in range(0, len(self.times), TIMES_AT_ONCE):
            part = slice(start, start + TIMES_AT_ONCE)
            sums += self.errors[:, part] @ np.exp(2j * np.pi * np.outer(self.times[part] - self.times[0], frequencies))
        return np.abs(sums) ** 2

    def strongest_period(self, step: float) -> tuple[float, float]:
        """And its gain. A period that could be a whole number of steps is taken to be."""
        slots = np.minimum(np.round((self.times - self.times[0]) / step), LONGEST_TRANSFORM // 8).astype(np.int64)
        binned, size = self.errors @ csr_array((np.ones(len(slots)), (np.arange(len(slots)), slots))), 8 * slots[-1] + 8
        chains = np.arange(min(len(self.pools), max(4, 16 * LONGEST_TRANSFORM // size)))
        gains = _gains(self.pools[chains], np.abs(np.fft.rfft(binned[chains].toarray(), size)) ** 2)
        # Slower waves are the level's business.
        best = 24 + int(gains[24:].argmax()) if len(gains) > 24 else len(gains) - 1
        period = size / best
        is_whole = abs(size / round(period) - best) <= 1.5
        return float(step * (round(period) if is_whole else period)), float(gains[best])


def _gains(pools: Indices, powers: Floats) -> Floats:
    """The log likelihood that each wave would add, from powers that are 1 by chance."""
    total = np.zeros(powers.shape[1])
    for pool in np.unique(pools):
        ratios = np.maximum(powers[pools == pool].mean(axis=0), 1)
        total += (pools == pool).sum() * (ratios - 1 - np.log(ratios))
    return total


def possible(periods: Sequence[float], step: float, span: float) -> list[float]:
    return sorted(period for period in periods if 2 * step <= period * 1.001 and FEWEST_TURNS * period <= span)


def harmonics(period: float, shorter: Sequence[float], step: float) -> Indices:
    """Those that steps can show, and that no shorter cycle has."""
    found = np.arange(1, min(CALENDAR.get(period, MOST_HARMONICS), int(period / step / 2 * 1.04)) + 1)
    for other in shorter:
        found = found[np.abs((found * other / period + 0.5) % 1 - 0.5) > 1e-9]
    return found


def shown_by(innovations: Innovations, periods: Sequence[float], step: float) -> list[float]:
    """Those whose low harmonics promise far more than the frequencies between them."""
    shown = []
    for n, period in enumerate(periods):
        low = harmonics(period, periods[:n], step)[: LOW if not n else 6 * LOW]
        own, between = (_gains(innovations.pools, innovations.powers(own / period)).sum() for own in (low, low - 0.5))
        shown += [period] * bool(own > CYCLE_RATIO * between + CYCLE_GAIN)
    return shown


def promising_waves(innovations: Innovations, periods: Sequence[float], step: float, span: float) -> list[Term]:
    """The best first."""
    found: list[tuple[float, Term]] = []
    for n, period in enumerate(periods):
        numbers, lasting = harmonics(period, periods[:n], step), max(25 * span, LASTING * period)
        gains = _gains(innovations.pools, innovations.powers(numbers / period)) - CHANCE * (innovations.pools.max() + 1)
        for harmonic, gain in zip(numbers.tolist(), gains, strict=True):
            found.append((gain + CYCLE_GAIN * (harmonic <= LOW), Term("wave", lasting, period, harmonic)))
            if not n and harmonic <= LOW:
                found += [(gain, Term("wave", turns * period, period, harmonic)) for turns in PASSING]
    return [term for gain, term in sorted(found, reverse=True) if gain > HARMONIC_GAIN]


def unseen_waves(periods: Sequence[float], step: float, span: float) -> list[Term]:
    """The low harmonics of those given cycles that the span is too short to show. The pass will learn them."""
    return [
        Term("wave", LASTING * period, period, harmonic)
        for n, period in enumerate(periods)
        if FEWEST_TURNS * period > span
        for harmonic in harmonics(period, periods[:n], step)[: 2 * LOW].tolist()
    ]


def joined(periods: Sequence[float], period: float) -> list[float]:
    """With one more, which is taken to be a multiple of another where it is nearly one."""
    for other in periods:
        ratio = max(period / other, other / period)
        if abs(ratio / round(ratio) - 1) < 0.03:
            period = other * round(ratio) if period > other else other
    return sorted({*periods, period})
