"""From the posterior's variances to standard deviations whose 90% intervals hold 90% of values.

Treating the modes as independent makes the raw variances too large on some data and too small on other, so two
factors correct them. The width follows the stream: it grows when forecasts miss their intervals, and shrinks when they
do not. The widening depends on how far ahead a query lies, and is measured once, on held-out entries.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from sftl_lightning.inference.compiled import compiled_loop
from sftl_lightning.inference.filtering import Chunk
from sftl_lightning.inference.records import appended
from streamkit.arrays import Flags, Floats, Indices

COVERAGE = 0.9
Z90 = float(ndtri(0.5 + COVERAGE / 2))
# The width's logarithm moves by this much for each miss, so it follows about the last 150 entries. It starts faster.
RATE, EARLY_RATE, LARGEST_RATE = 0.02, 5.0, 1.5
WIDTHS = 0.05, 20.0


class Widening(NamedTuple):
    within: float = 1.0
    """For times up to the stream's latest."""
    horizons: tuple[float, ...] = (1.0,)
    ahead: tuple[float, ...] = (1.0,)

    def at(self, horizons: Floats) -> Floats:
        logarithms = np.log(np.maximum(horizons, self.horizons[0]))
        return np.where(horizons > 0, np.interp(logarithms, np.log(self.horizons), self.ahead), self.within)


class Timeline(NamedTuple):
    """The noise variance and the width after each timestamp. Without a history, after the latest."""

    times: Floats
    noises: Floats
    widths: Floats


class Intervals:
    def __init__(self, settings: Any, widening: Widening) -> None:
        self.widening, self._keep_history = widening, settings.keep_history
        noise = settings.noise_rate / settings.noise_shape
        self._timeline, self._length = Timeline(*np.array([[-np.inf], [noise], [1.0]])), 1
        self._entry_count = 0

    @property
    def time(self) -> float:
        """Of the latest entry learned, or -inf."""
        return float(self._timeline.times[self._length - 1])

    def follow(self, chunk: Chunk) -> Floats:
        """Take in a filtered chunk, and return the standard deviation of each of its forecasts."""
        starts = np.flatnonzero(np.diff(chunk.times, prepend=-np.inf) + (np.diff(chunk.learned, prepend=False) != 0))
        stops = np.append(starts[1:], len(chunk.times))[: len(starts)]
        widenings = self.widening.at(distances_ahead(self.time, chunk.times[starts], chunk.learned[starts]))
        stds, widths = np.sqrt(chunk.variances) * widenings.repeat(stops - starts), np.empty(len(starts))
        errors, width = np.abs(chunk.values - chunk.means), self._timeline.widths[self._length - 1]
        _follow(errors, chunk.learned, stops, width, self._entry_count, stds, widths)
        learned = chunk.learned[starts]
        self._entry_count += int(chunk.learned.sum())
        self._extend(Timeline(chunk.times[starts][learned], chunk.noises[starts][learned], widths[learned]))
        return stds

    def stds(self, times: Floats, variances: Floats) -> Floats:
        """Of values at these times, given Var f."""
        rows = np.searchsorted(self._timeline.times[: self._length], times, "right") - 1
        # Before the stream began, its first timestamp knows more of the noise than the prior does.
        rows = np.maximum(rows, min(1, self._length - 1))
        spread = np.sqrt(variances + self._timeline.noises[rows])
        return spread * self._timeline.widths[rows] * self.widening.at(times - self.time)

    @property
    def timestamps(self) -> int:
        return self._length

    def forget_history(self) -> None:
        latest = Timeline._make(column[self._length - 1 : self._length].copy() for column in self._timeline)
        self._keep_history, self._timeline, self._length = False, latest, 1

    def state_dict(self) -> dict[str, Any]:
        timeline = {name: column[: self._length] for name, column in self._timeline._asdict().items()}
        return {"stretch": self.widening._asdict(), "timeline": timeline, "entry_count": self._entry_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.widening, self._timeline = Widening(**state["stretch"]), Timeline(**state["timeline"])
        self._length, self._entry_count = len(self._timeline.times), state["entry_count"]

    def _extend(self, added: Timeline) -> None:
        if self._keep_history:
            self._timeline = appended(self._timeline, self._length, added)
            self._length += len(added.times)
        elif len(added.times):
            self._timeline = Timeline(*(column[-1:].copy() for column in added))


def distances_ahead(latest: float, times: Floats, learned: Flags) -> Floats:
    """How far each entry lies past what was learned before it. Of one timestamp, the learned entries come first."""
    before = np.maximum.accumulate(np.concatenate([[latest], np.where(learned, times, -np.inf)]))
    return times - np.where(learned, before[times.searchsorted(times)], before[:-1])


@compiled_loop()
def _follow(
    errors: Floats, learned: Flags, stops: Indices, width: float, seen: int, stds: Floats, widths: Floats
) -> None:
    """Scale each timestamp's `stds` by the width before it, and record the width after it."""
    start = 0
    for timestamp in range(len(stops)):
        count, misses = stops[timestamp] - start, 0
        for entry in range(start, stops[timestamp]):
            stds[entry] *= width
            misses += errors[entry] > Z90 * stds[entry]
        if learned[start]:
            seen += count
            rate = min(count * max(RATE, EARLY_RATE / (seen + 20)), LARGEST_RATE)
            width = min(max(width * np.exp(rate * (misses / count - (1 - COVERAGE))), WIDTHS[0]), WIDTHS[1])
        widths[timestamp], start = width, stops[timestamp]
