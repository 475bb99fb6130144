"""Each series' own part, by the numbers of the series table, and its blend with the shared factors' answers."""

from typing import Any, NamedTuple

import numpy as np

from sftl_lightning.inference.observation import Normal
from sftl_lightning.inference.records import appended
from sftl_lightning.inference.series_posterior import Priors, SeriesPosterior, Structure
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.series import SeriesTable
from streamkit.arrays import Flags, Floats, Indices

# Series that come once their states take this much are left to the factors.
MOST_BYTES = 2**30
# In standard deviations. Factors that are this far from the own part have lost track of a series, and count for little.
FAR_APART = 2.5
# In a gap, they may know of a sudden change that the other series had.
FAR_APART_IN_GAPS = 20.0


class SeriesUnits(NamedTuple):
    centers: Floats
    scales: Floats
    widenings: Floats
    """Of its intervals: for the past, and at each of the blend's distances."""


class Blend(NamedTuple):
    distances: tuple[float, ...] = (1.0,)
    shares: tuple[float, ...] = (1.0, 1.0)
    """Of the own part in an answer: for the past, and at each distance ahead."""

    def places(self, distances: Floats) -> Floats:
        """Among the shares, with a fraction between two distances."""
        logarithms = np.log(np.maximum(distances, self.distances[0]))
        return np.interp(logarithms, np.log(self.distances), np.arange(1, len(self.shares))) * (distances > 0)


class Newcomers(NamedTuple):
    """What a series that tuning did not see starts with: a row for each group, and a last one for any other."""

    first: int
    """The number of the first such series."""
    mode: int
    """The one whose objects are the groups, or -1."""
    variances: Floats
    patiences: Floats
    scales: Floats
    widenings: Floats


class OwnStart(NamedTuple):
    structure: Structure
    priors: Priors
    """Of the courses, and then of the table's series."""
    units: SeriesUnits
    newcomers: Newcomers
    blend: Blend = Blend()


class OwnParts:
    def __init__(self, posterior: SeriesPosterior, units: SeriesUnits, newcomers: Newcomers, blend: Blend) -> None:
        self.posterior, self.units, self.blend, self._newcomers = posterior, units, blend, newcomers

    @classmethod
    def of(cls, start: OwnStart, settings: Settings) -> OwnParts:
        posterior = SeriesPosterior(start.structure, settings.outlier_limit, settings.keep_history)
        posterior.add(start.priors)
        return cls(posterior, start.units, start.newcomers, start.blend)

    @property
    def count(self) -> int:
        return self.posterior.count - self.posterior.structure.courses

    @property
    def state_bytes(self) -> int:
        """Of one series."""
        return 8 * (self.posterior.kernel.state_size + self.posterior.size)

    def covers(self, numbers: Indices) -> Flags:
        return (numbers >= 0) & (numbers < self.count)

    def chains(self, numbers: Indices) -> Indices:
        return numbers + self.posterior.structure.courses

    def admit(self, series: SeriesTable, first_values: Floats) -> None:
        """The table's latest series. How they follow a course is not known, so they stand alone."""
        _, mode, variances, patiences, scales, widenings = self._newcomers
        if count := len(codes := series.rows.codes[self.count : min(len(series), MOST_BYTES // self.state_bytes)]):
            groups = np.minimum(codes[:, mode], len(variances) - 1) if mode >= 0 else np.full(count, -1)
            units = SeriesUnits(first_values[:count], scales[groups], widenings[groups])
            self.units = appended(self.units, self.count, units)
            self.posterior.add(
                Priors(
                    variances[groups],
                    np.full(count, -1),
                    np.zeros((count, self.posterior.structure.rank)),
                    patiences[groups],
                )
            )

    def has_begun(self, numbers: Indices, times: Floats, series: SeriesTable) -> Flags:
        """A newcomer is centered on its first value, so it cannot forecast that."""
        return (numbers < self._newcomers.first) | (times > series.rows.firsts[numbers])

    def learn(self, numbers: Indices, times: Floats, values: Floats, learned: Flags) -> tuple[Normal, Floats]:
        """Each value's forecast, and the part of its mean that cycles make."""
        centers, scales = self.units.centers[numbers], self.units.scales[numbers]
        readings = self.posterior.learn(times, self.chains(numbers), (values - centers) / scales, learned)
        return Normal(centers + scales * readings.means, scales * readings.stds), scales * readings.cycles

    def predict(self, numbers: Indices, times: Floats) -> Normal:
        means, stds = self.posterior.predict(times, self.chains(numbers))
        scales = self.units.scales[numbers]
        return Normal(self.units.centers[numbers] + scales * means, scales * stds)

    def shares(self, distances: Floats) -> Floats:
        return np.interp(self.blend.places(distances), np.arange(len(self.blend.shares)), self.blend.shares)

    def blended(self, numbers: Indices, distances: Floats, own: Normal, shared: Normal) -> Normal:
        """For values so far ahead of the stream."""
        (fractions, places), shares = np.modf(self.blend.places(distances)), self.shares(distances)
        near, far = (self.units.widenings[numbers, own.astype(int)] for own in (places, places + (fractions > 0)))
        apart = np.hypot(shared.means - own.means, np.maximum(shared.stds - own.stds, 0)) / own.stds
        trust = (1 - shares) * np.exp(
            -(np.minimum(apart / np.where(distances > 0, FAR_APART, FAR_APART_IN_GAPS), 5) ** 4)
        )
        means, stds = np.array(own) + trust * (np.array(shared) - np.array(own))
        return Normal(means, stds * (near + fractions * (far - near)))

    def state_dict(self) -> dict[str, Any]:
        return {
            "posterior": self.posterior.state_dict(),
            "units": {name: column[: self.count] for name, column in self.units._asdict().items()},
            "newcomers": self._newcomers._asdict(),
            "blend": self.blend._asdict(),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], settings: Settings) -> OwnParts:
        posterior = SeriesPosterior.from_state_dict(state["posterior"], settings.outlier_limit, settings.keep_history)
        return cls(posterior, SeriesUnits(**state["units"]), Newcomers(**state["newcomers"]), Blend(**state["blend"]))
