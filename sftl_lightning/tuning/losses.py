"""How well candidate settings predict held-out entries."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from torch import distributed

from sftl_lightning.inference.filtering import Chunk
from sftl_lightning.inference.settings import Settings
from sftl_lightning.tuning.sample import Sample
from streamkit.arrays import Floats

HELD_OUT = 0.15
# Settings that fill gaps best can forecast worse than a constant, so the end of the sample is held out too.
FORECAST_SHARES, FORECAST_ENTRIES, FORECAST_WEIGHT = (0.02, 0.2), 300, 0.03
# Errors count as squares up to this many times the best RMSE, and beyond it in proportion.
KNEE = 0.7


class HeldOutLosses:
    """Each call holds out other entries, the same for all its candidates, so that a search cannot fit one draw."""

    def __init__(
        self, sample: Sample, random: np.random.Generator, pool: Executor, on_pass: Callable[[], object], shared: bool
    ) -> None:
        self._sample, self._random, self._pool, self._on_pass = sample, random, pool, on_pass
        self._rank, self._processes = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
        self.passes = 0

    def losses(self, candidates: Sequence[Settings]) -> Floats:
        """About the logarithm of each candidate's RMSE, up to a constant."""
        sample, random = self._sample, self._random
        held = sample.held_out(HELD_OUT, random)
        cut = np.inf if sample.has_validation else np.quantile(sample.times, 1 - random.uniform(*FORECAST_SHARES))
        early = sample.times <= cut
        later = random.permutation(np.flatnonzero(~early))[:FORECAST_ENTRIES]
        errors = self._each(partial(_errors, sample[early & ~held], sample[early & held], sample[later]), candidates)
        near, far = (_robust_loss(np.array(part)) for part in zip(*errors, strict=True))
        return near + FORECAST_WEIGHT * far

    def online_losses(self, candidates: Sequence[Settings]) -> Floats:
        """The same for each entry's forecast, over the very entries that the stream will start with."""
        taught = self._sample[~self._sample.validation]
        errors = self._each(lambda settings: _online_errors(taught.teach(taught.posterior(settings))), candidates)
        return _robust_loss(np.array(errors))

    def _each(self, one_pass: Callable[[Settings], Any], candidates: Sequence[Settings]) -> list[Any]:
        shares = [list(self._pool.map(one_pass, candidates[self._rank :: self._processes]))] * self._processes
        if self._processes > 1:
            distributed.all_gather_object(shares, shares[0])
        for _ in candidates:
            self.passes += 1
            self._on_pass()
        return [shares[n % self._processes][n // self._processes] for n in range(len(candidates))]


def _errors(taught: Sample, held: Sample, later: Sample, settings: Settings) -> tuple[Floats, Floats]:
    posterior = taught.posterior(settings)
    chunk = taught.teach(posterior)
    if settings.keep_history:
        near = held.values - posterior.smoothed(held.objects, held.times, spread=False)[0]
    else:
        near = _online_errors(chunk)
    return near, later.values - posterior.smoothed(later.objects, later.times, spread=False)[0]


def _online_errors(chunk: Chunk) -> Floats:
    """The first forecasts are guesses whatever the settings."""
    return (chunk.values - chunk.means)[len(chunk.values) // 20 :]


def _robust_loss(errors: Floats) -> Floats:
    if not errors.size:
        return np.zeros(len(errors))
    squares = np.nan_to_num(errors, nan=1e6).clip(-1e6, 1e6) ** 2 + 1e-24
    pseudo_huber = np.sqrt(1 + squares / (KNEE**2 * squares.mean(axis=1).min())) - 1
    return np.log(pseudo_huber.mean(axis=1)) / 2
