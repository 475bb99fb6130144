"""From the user's units to standardised values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sftl_lightning.data.entries import Entries
from sftl_lightning.inference.compiled import Floats
from sftl_lightning.settings import Settings

FEWEST_VALUES = 20
# A mode's objects are taken to have units of their own where that makes a typical spread this many times smaller.
OWN_UNITS = 4


@dataclass(frozen=True)
class Scaling:
    center: float
    scale: float
    mode: str | None
    of_objects: dict[str, tuple[float, float]]
    """The center and scale of that mode's objects. One that was rare at the start has the common ones."""

    def of(self, entries: Entries) -> tuple[Floats | float, Floats | float]:
        if self.mode is None:
            return self.center, self.scale
        names, places = entries.objects(self.mode)
        own = np.array([self.of_objects.get(name, (self.center, self.scale)) for name in names]).reshape(-1, 2)
        return own[places, 0], own[places, 1]

    def standardised(self, entries: Entries) -> Floats:
        center, scale = self.of(entries)
        return (entries.values - center) / scale


def choose_scaling(settings: Settings, entries: Entries) -> Scaling:
    ((center, scale),) = _centers_and_scales(entries.values, np.zeros(len(entries), int)).tolist()
    scale = scale or abs(center) or 1.0
    if settings.center is not None or settings.scale is not None:
        return Scaling(center if settings.center is None else settings.center, settings.scale or scale, None, {})
    modes = [settings.scale_by] if settings.scale_by else list(entries.names)
    gain, best = max((_by_object(entries, mode, center, scale) for mode in modes), key=lambda found: found[0])
    return best if settings.scale_by or gain > OWN_UNITS else Scaling(center, scale, None, {})


def _by_object(entries: Entries, mode: str, center: float, scale: float) -> tuple[float, Scaling]:
    """How many times smaller a typical entry's scale becomes, and the scaling that does it."""
    names, places = entries.objects(mode)
    own, counts = _centers_and_scales(entries.values, places), np.bincount(places)
    usable = (counts >= FEWEST_VALUES) & (own[:, 1] > 0)
    gain = float(np.exp(np.log(scale / own[usable, 1]) @ counts[usable] / len(entries)))
    return gain, Scaling(center, scale, mode, dict(zip(names[usable], map(tuple, own[usable].tolist()), strict=True)))


def _centers_and_scales(values: Floats, groups: np.ndarray) -> Floats:
    """Each group's mean and standard deviation, without wild values such as a -9999 for a broken sensor."""
    low, high = (pd.Series(values).groupby(groups).quantile(share).to_numpy()[groups] for share in (0.05, 0.95))
    tame = (np.abs(values - (low + high) / 2) <= 5 * (high - low)) | (low == high)
    grouped = pd.Series(values[tame]).groupby(groups[tame])
    return np.column_stack([grouped.mean(), grouped.std(ddof=0)])
