"""How well candidate settings predict held-out entries."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from sftl_lightning.inference.compiled import Floats
from sftl_lightning.settings import Settings
from sftl_lightning.tuning.sample import Sample

HELD_OUT = 0.15
# Settings that fill gaps best can forecast worse than a constant, so the end of the sample is held out too.
FORECAST_SHARES, FORECAST_ENTRIES, FORECAST_WEIGHT = (0.02, 0.2), 300, 0.03
# Errors count as squares up to this many times the best RMSE, and beyond it in proportion.
KNEE = 0.7


class Judge:
    """Each call holds out other entries, the same for all its candidates, so that a search cannot fit one draw."""

    def __init__(
        self, sample: Sample, random: np.random.Generator, pool: Executor, on_pass: Callable[[], object]
    ) -> None:
        self._sample, self._random, self._pool, self._on_pass = sample, random, pool, on_pass
        self.passes = 0

    def losses(self, candidates: Sequence[Settings]) -> Floats:
        """About the logarithm of each candidate's RMSE, up to a constant."""
        sample, random = self._sample, self._random
        held = sample.held_out(HELD_OUT, random)
        cut = np.inf if sample.has_validation else np.quantile(sample.times, 1 - random.uniform(*FORECAST_SHARES))
        early = sample.times <= cut
        later = random.permutation(np.flatnonzero(~early))[:FORECAST_ENTRIES]
        errors = []
        for found in self._pool.map(
            partial(_errors, sample[early & ~held], sample[early & held], sample[later]), candidates
        ):
            errors.append(found)
            self.passes += 1
            self._on_pass()
        near, far = (_robust_loss(np.array(part)) for part in zip(*errors, strict=True))
        return near + FORECAST_WEIGHT * far


def _errors(taught: Sample, held: Sample, later: Sample, settings: Settings) -> tuple[Floats, Floats]:
    posterior = taught.posterior(settings)
    chunk = taught.teach(posterior)
    if settings.keep_history:
        near = held.values - posterior.smoothed(held.objects, held.times, spread=False)[0]
    else:
        # Such a stream only ever forecasts. Its first steps say little about the rest.
        near = (chunk.values - chunk.means)[len(taught) // 4 :]
    return near, later.values - posterior.smoothed(later.objects, later.times, spread=False)[0]


def _robust_loss(errors: Floats) -> Floats:
    if not errors.size:
        return np.zeros(len(errors))
    squares = np.nan_to_num(errors, nan=1e6).clip(-1e6, 1e6) ** 2 + 1e-24
    pseudo_huber = np.sqrt(1 + squares / (KNEE**2 * squares.mean(axis=1).min())) - 1
    return np.log(pseudo_huber.mean(axis=1)) / 2
