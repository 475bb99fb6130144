"""Measuring how much wider intervals must be within the stream, and at each distance ahead of it."""

from itertools import pairwise

import numpy as np

from sftl_lightning.inference.intervals import COVERAGE, Z90, Intervals, Widening
from sftl_lightning.inference.settings import Settings
from sftl_lightning.tuning.sample import Sample
from streamkit.arrays import Floats

HELD_OUT, HELD_OUT_ENTRIES, MOST_ROUNDS = 0.05, 4000, 10
CUTS, FORECASTS_A_CUT, HORIZON_BINS = 30, 400, 5
FEWEST_ERRORS = 40


def measure_widening(settings: Settings, sample: Sample, random: np.random.Generator) -> Widening:
    widening = _ahead(settings, sample[~sample.validation], random)
    rounds = 1 if sample.has_validation else min(MOST_ROUNDS, int(np.ceil(HELD_OUT_ENTRIES / HELD_OUT / len(sample))))
    errors = np.concatenate([_within(settings, widening, sample, random) for _ in range(rounds)])
    return widening._replace(within=_factor(errors)) if len(errors) >= FEWEST_ERRORS else widening


def _within(settings: Settings, widening: Widening, sample: Sample, random: np.random.Generator) -> Floats:
    """Held-out errors at times that the stream has reached, in standard deviations."""
    held = sample.held_out(HELD_OUT, random)
    posterior, intervals = sample.posterior(settings), Intervals(settings, widening)
    if settings.keep_history:
        intervals.follow(sample[~held].teach(posterior))
        asked = sample[held & (sample.times <= intervals.time)]
        means, variances = posterior.smoothed(asked.objects, asked.times)
        return np.abs(asked.values - means) / intervals.stds(asked.times, variances)
    order = np.lexsort((held, sample.times))
    sample, held = sample[order], held[order]
    chunk = posterior.learn(sample.times, sample.objects, sample.values, ~held)
    errors = np.abs(chunk.values - chunk.means) / intervals.follow(chunk)
    return errors[held & np.isin(sample.times, sample.times[~held])]


def _ahead(settings: Settings, sample: Sample, random: np.random.Generator) -> Widening:
    """Stop the stream at many points, and forecast later entries from each. One gap ahead needs no widening."""
    posterior, intervals, gap = sample.posterior(settings), Intervals(settings, Widening()), sample.gap
    stops = np.unique(np.searchsorted(sample.times, np.quantile(sample.times, np.linspace(0.2, 0.95, CUTS)), "right"))
    horizons, errors = [np.empty(0)], [np.empty(0)]
    for start, stop in pairwise([0, *stops[stops < len(sample)]]):
        intervals.follow(sample[start:stop].teach(posterior))
        places = (len(sample) - stop + 1) ** random.random(FORECASTS_A_CUT)
        asked = sample[stop - 1 + np.unique(places.astype(np.int64))]
        means, variances = posterior.smoothed(asked.objects, asked.times)
        horizons.append(asked.times - intervals.time)
        errors.append(np.abs(asked.values - means) / intervals.stds(asked.times, variances))
    horizon, error = np.concatenate(horizons), np.concatenate(errors)
    knots = {gap: 1.0}
    edges = np.geomspace(1.5 * gap, max(horizon.max(initial=0), 2 * gap), HORIZON_BINS + 1)
    for near, far in pairwise(edges):
        if (inside := (near < horizon) & (horizon <= far)).sum() >= FEWEST_ERRORS:
            knots[float(np.median(horizon[inside]))] = _factor(error[inside])
    return Widening(1.0, tuple(knots), tuple(knots.values()))


def _factor(errors: Floats) -> float:
    return float(np.clip(np.quantile(errors, COVERAGE) / Z90, 0.1, 10))
