"""From the user's units to standardised values."""

import math
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.entries import Entries, Names
from streamkit.arrays import Floats, Indices
from streamkit.tables.splits import Split

FEWEST_VALUES = 20
# A mode's objects are taken to have units of their own where that makes a typical spread this many times smaller.
OWN_UNITS = 4
# Series with units of their own tell nothing of a series never seen, so they must gain this much more again.
OWN_SERIES = 15


class Units(NamedTuple):
    """Each entry's center and scale. Where they are not `settled`, they are all that is known of the entry."""

    centers: Floats
    scales: Floats
    settled: np.ndarray

    def standardised(self, values: Floats) -> Floats:
        return (values - self.centers) / self.scales


@dataclass(frozen=True)
class Scaling:
    """One center and scale for all values, or one for each object of `modes`: of one mode, or a whole series.

    Such an object that comes late, or has been constant, has no known unit, and its values would swamp the factors
    that it shares. It waits outside the model, answered by its own mean, until enough of its values have varied.
    """

    center: float
    scale: float
    modes: list[str]
    of_objects: dict[str, tuple[float, float]]
    waiting: dict[str, tuple[int, float, float]] = field(default_factory=dict)
    """The count, mean and sum of squared deviations of each such object's values."""

    def of(self, entries: Entries) -> Units:
        if not self.modes:
            ones = np.ones(len(entries))
            return Units(ones * self.center, ones * self.scale, ones > 0)
        names, places = _joint_objects(entries, self.modes)
        own = np.array([self._of_object(name) for name in names]).reshape(-1, 3)[places]
        return Units(own[:, 0], own[:, 1], own[:, 2] > 0)

    def follow(self, entries: Entries) -> Units:
        """Each entry's units as they stand before its timestamp. Waiting objects take in their training values."""
        units = self.of(entries)
        if units.settled.all():
            return units
        (names, places), times, values = _joint_objects(entries, self.modes), entries.times, entries.values
        learned = entries.records["split"] == Split.TRAIN
        unsettled = np.flatnonzero(~units.settled)
        by_object = unsettled[np.argsort(places[unsettled], kind="stable")]
        for (place, _, training), group in groupby(by_object, lambda row: (places[row], times[row], learned[row])):
            rows, name = list(group), names[place]
            units.centers[rows], units.scales[rows], units.settled[rows] = self._of_object(name)
            if training and name not in self.of_objects:
                self._take_in(name, values[rows].tolist())
        return units

    def _of_object(self, name: str) -> tuple[float, float, bool]:
        if name in self.of_objects:
            return *self.of_objects[name], True
        count, mean, squares = self.waiting.get(name, (0, self.center, 0.0))
        if count < 2:
            return mean, self.scale, False
        smallest = abs(mean) or min((scale for _, scale in self.of_objects.values()), default=self.scale)
        return mean, math.sqrt(squares / (count - 1) * (1 + 1 / count)) or smallest / count, False

    def _take_in(self, name: str, values: list[float]) -> None:
        count, mean, squares = self.waiting.pop(name, (0, 0.0, 0.0))
        if not squares and any(value != mean for value in values):
            # A long constant stretch says nothing of the spread once it moves.
            count = min(count, 1)
        for value in values:
            count, deviation = count + 1, value - mean
            mean += deviation / count
            squares += deviation * (value - mean)
        if count >= FEWEST_VALUES and squares > 0:
            self.of_objects[name] = mean, math.sqrt(squares / count)
        else:
            self.waiting[name] = count, mean, squares


def choose_scaling(settings: Settings, entries: Entries) -> Scaling:
    ((center, scale),) = centers_and_scales(entries.values, np.zeros(len(entries), int)).tolist()
    scale = scale or abs(center) or 1.0
    if settings.center is not None or settings.scale is not None:
        return Scaling(center if settings.center is None else settings.center, settings.scale or scale, [], {})
    if settings.scale_by:
        return _by_object(entries, np.ravel(settings.scale_by).tolist(), center, scale)[1]
    gain, best = max((_by_object(entries, [mode], center, scale) for mode in entries.names), key=lambda found: found[0])
    series_gain, by_series = _by_object(entries, list(entries.names), center, scale)
    if series_gain > OWN_SERIES * gain:
        return by_series
    return best if gain > OWN_UNITS else Scaling(center, scale, [], {})


def _joint_objects(entries: Entries, modes: list[str]) -> tuple[Names, Indices]:
    """As `Entries.objects`, for each combination of these modes' objects."""
    names, places = entries.objects(modes[0])
    for more, others in map(entries.objects, modes[1:]):
        pairs, places = np.unique(places * len(more) + others, return_inverse=True)
        names = names[pairs // len(more)] + "\x1f" + more[pairs % len(more)]
    return names, places


def _by_object(entries: Entries, modes: list[str], center: float, scale: float) -> tuple[float, Scaling]:
    """How many times smaller a typical entry's scale becomes, and the scaling that does it."""
    names, places = _joint_objects(entries, modes)
    own, counts = centers_and_scales(entries.values, places), np.bincount(places)
    usable = (counts >= FEWEST_VALUES) & (own[:, 1] > 0)
    gain = float(np.exp(np.log(scale / own[usable, 1]) @ counts[usable] / len(entries)))
    return gain, Scaling(center, scale, modes, dict(zip(names[usable], map(tuple, own[usable].tolist()), strict=True)))


def centers_and_scales(values: Floats, groups: np.ndarray) -> Floats:
    """Each group's mean and standard deviation, without wild values such as a -9999 for a broken sensor."""
    low, high = (pd.Series(values).groupby(groups).quantile(share).to_numpy()[groups] for share in (0.05, 0.95))
    tame = (np.abs(values - (low + high) / 2) <= 5 * (high - low)) | (low == high)
    grouped = pd.Series(values[tame]).groupby(groups[tame])
    return np.column_stack([grouped.mean(), grouped.std(ddof=0)])
