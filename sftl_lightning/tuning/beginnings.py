"""The stream's start for some settings of the factors, completed by what is measured with them."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.decomposition import Decomposition, Start
from sftl_lightning.stream.entries import TensorColumns
from sftl_lightning.tuning.blend import with_blend
from sftl_lightning.tuning.own_part import Tuned
from sftl_lightning.tuning.sample import Sample
from sftl_lightning.tuning.widening import measure_widening

# Beside own parts, the factors are tuned in full only where a rough guess already earns this share of some answers.
PROMISING_SHARE = 0.5


@dataclass
class Beginnings:
    """The same settings always get the same measurements, so that `chosen.yaml` repeats a run."""

    untuned: Start
    columns: TensorColumns
    sample: Sample | None
    tuned: Tuned | None
    random: np.random.Generator
    _latest: Start | None = None

    def needs_factors(self, settings: Settings) -> bool:
        own = self.tuned and self._completed(settings).own
        return not own or 1 - min(own.blend.shares) >= PROMISING_SHARE

    def final(self, settings: Settings) -> Start:
        """Without the own parts where they earn no share."""
        start = self._completed(settings)
        if self.tuned and start.own and (settings.own_part or settings.cycles or any(start.own.blend.shares)):
            return start._replace(settings=replace(settings, own_part=True, cycles=self.tuned.periods))
        settings = replace(settings, own_part=False, cycles=None)
        return start._replace(settings=settings, series=self.untuned.series, own=None)

    def _completed(self, settings: Settings) -> Start:
        if self._latest and self._latest.settings == settings:
            return self._latest
        start = self.untuned._replace(settings=settings)
        if self.sample:
            widening = measure_widening(settings, self.sample, deepcopy(self.random))
            start = start._replace(widening=widening, tuned_on=len(self.sample))
        if self.tuned:
            own, read = self.tuned.start, self.tuned.read
            start = start._replace(series=self.tuned.series, own=own, tuned_on=max(start.tuned_on, len(read)))
            trial = Decomposition(self.columns, read.time_unit, deepcopy(start))
            start = start._replace(own=with_blend(own, trial, read, deepcopy(self.random)))
        self._latest = start
        return start
