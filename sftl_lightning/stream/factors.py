"""The factors that all series share, by their objects' names and in the modelled values' unit."""

import numpy as np

from sftl_lightning.inference.intervals import Intervals, Widening
from sftl_lightning.inference.observation import Normal
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.entries import Entries, Names
from sftl_lightning.stream.limits import most_steps
from sftl_lightning.stream.objects import NamedObjects
from sftl_lightning.stream.scaling import Units
from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.splits import Split

QUERIES_AT_ONCE = 2**18


class SharedFactors:
    def __init__(self, modes: list[str], settings: Settings, widening: Widening) -> None:
        self._modes, self.posterior = modes, Posterior(settings, len(modes), most_steps(settings))
        self.intervals, self.objects = Intervals(settings, widening), NamedObjects(self.posterior)

    def learn(self, entries: Entries, units: Units) -> Normal:
        """Each entry's forecast. All are NaN if the filter broke down."""
        settled = entries[units.settled]
        objects = np.empty((len(settled), len(self._modes)), np.int64)
        for number, mode in enumerate(self._modes):
            names, places = settled.objects(mode)
            objects[:, number] = self.objects.find_or_add(number, names)[places]
        values = units.standardised(entries.values)[units.settled]
        chunk = self.posterior.learn(settled.times, objects, values, settled.records["split"] == Split.TRAIN)
        if not self.posterior.is_sound(np.unique(objects)):
            return Normal(*np.full((2, len(entries)), np.nan))
        return _in_units(units, chunk.means, self.intervals.follow(chunk))

    def predict(self, entries: Entries, units: Units) -> Normal:
        entries = entries[units.settled]
        means, variances = np.empty((2, len(entries)))
        for start in range(0, len(entries), QUERIES_AT_ONCE):
            part = entries[rows := slice(start, start + QUERIES_AT_ONCE)]
            modes = enumerate(self._modes)
            moments = np.stack([self.objects.factor_moments(n, *part.objects(own), part.times) for n, own in modes], 1)
            means[rows], variances[rows] = self.posterior.entry_moments(moments.reshape(-1, moments.shape[2]))
        return _in_units(units, means, self.intervals.stds(entries.times, variances))

    def trajectories(self, mode: str, names: Names, times: Floats) -> tuple[Floats, Floats]:
        """Means and standard deviations, [names, times, rank]."""
        if not self.posterior.settings.keep_history and (times < self.intervals.time).any():
            raise UserError("Without a history, factors are known only from the stream's latest time on.")
        number, places = self.number_of(mode), np.arange(len(names)).repeat(len(times))
        moments = self.objects.factor_moments(number, names, places, np.tile(times, len(names)))
        means, stds = self.posterior.factor_marginals(moments, number)
        shape = len(names), len(times), means.shape[1]
        return means.reshape(shape), stds.reshape(shape)

    def names(self, mode: str) -> Names:
        return np.array(sorted(self.objects.numbers[self.number_of(mode)]), object)

    def find(self, mode: str, names: Names) -> np.ndarray:
        return self.objects.find(self.number_of(mode), names.tolist())

    def count_unseen(self, entries: Entries) -> int:
        """How many entries have an object that the stream has never met."""
        unseen = np.zeros(len(entries), bool)
        for mode in self._modes:
            names, places = entries.objects(mode)
            unseen |= self.find(mode, names)[places] < 0
        return int(unseen.sum())

    def number_of(self, mode: str) -> int:
        if mode not in self._modes:
            raise UserError(f"There is no mode {mode!r}. The modes are {self._modes}.")
        return self._modes.index(mode)


def _in_units(units: Units, means: Floats, stds: Floats) -> Normal:
    """From the standardised answers for the entries whose units are settled."""
    answers = Normal(units.centers.copy(), units.scales.copy())
    answers.means[units.settled] += units.scales[units.settled] * means
    answers.stds[units.settled] *= stds
    return answers
