"""Each label's recent shares among all entities, by which a network follows seasons and new products."""

import math

import numpy as np
import torch
from scipy.special import expit, logit

from streamkit.arrays import Floats, Floats32, Indices
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.schema import Clock, Schema
from tcmbn_lightning.data.shares import EVER, FIRST_TIMES, ONE, QUARTER, THREE, label_counts
from tcmbn_lightning.features.batch import Trends
from tcmbn_lightning.features.columns import Choice

# Stored weights have this order. The level is the log-odds of the last span's share.
TREND_FEATURES = "level", "over_quarter", "over_one", "first_times", "over_ever", "evidence"
LEVEL, CHANGES = 0, slice(1, 4)
SUREST, LEVEL_SCALE = 1 - 1e-5, 3
# A share is drawn towards that of the next longer reach, as by so many made-up cases of the label.
PRIOR_CASES = 10
# Before there is anything to count, the rates in training stand for so many events.
FIRST_EVENTS = 10
# A label that is not yet on sale may be tomorrow, so each has at least this part of the mean share.
FLOOR = 0.05
MOMENTS_IN_SPAN, MOST_MOMENTS = 4, 256
# Moments × labels. A catalogue that would pass it has fewer moments.
MOST_CELLS = 2**23


class TrendTable:
    """The trends at some moments. An example has those of the latest that is not after its own."""

    def __init__(self, events: Events, schema: Schema, as_of: Floats, moments: Floats | None) -> None:
        assert schema.clock
        most, rarest = min(MOST_MOMENTS, MOST_CELLS // len(schema.labels)), schema.rarest / 10
        self._moments = _even_moments(as_of, schema.clock, most) if moments is None else moments
        self._moments = (
            self._moments[:: -math.ceil(len(self._moments) / most)][::-1]
            if len(self._moments) > most
            else self._moments
        )
        counts = label_counts(events, schema, schema.clock, self._moments)
        rates = np.array([*schema.rates, 1], np.float32)
        ever = (counts[..., EVER] + FIRST_EVENTS * rates) / (counts[:, -1:, EVER] + FIRST_EVENTS)
        ever[:, :-1] += FLOOR * (rates[:-1].mean() + rarest - ever[:, :-1])
        self._features = _features(counts, ever[:, :-1], rarest)
        self.shares = expit(self._features[..., LEVEL] * LEVEL_SCALE)
        """[moments, labels]: of the late events or, with a horizon, of the entities that were lately active."""
        among, prior = (counts[:, -1:, EVER], ever / 2) if schema.horizon else (counts[:, -1:, ONE], ever)
        bestsellers = (counts[..., ONE] + FIRST_EVENTS * prior) / (among + FIRST_EVENTS)
        self.bestsellers = bestsellers.clip(rarest, SUREST)

    def places(self, as_of: Floats) -> Indices:
        return (self._moments.searchsorted(as_of, "right") - 1).clip(0)

    def of(self, moments: Indices, rows: Indices, labels: np.ndarray, choice: Choice | None) -> Trends:
        """For examples at these places, and the pairs of these rows and labels."""
        used, places = np.unique(moments, return_inverse=True)
        of_pairs = self._at(moments[rows], labels)
        if not choice:
            parts = [self._features[used].mT, self.bestsellers[used], places, of_pairs]
        else:
            shared, own = choice.shared, (moments[choice.rows], choice.labels)
            parts = [self._at(used[:, None], shared).mT, self.bestsellers[used[:, None], np.r_[shared, -1]], places]
            parts += of_pairs, self._at(*own).T[None], self.bestsellers[own]
        return Trends(*(torch.from_numpy(np.ascontiguousarray(part)) for part in parts))

    def _at(self, moments: Indices, labels: np.ndarray) -> Floats32:
        return self._features.reshape(-1, len(TREND_FEATURES)).take(moments * self._features.shape[1] + labels, 0)


def _even_moments(as_of: Floats, clock: Clock, most: int) -> Floats:
    step = clock.span / MOMENTS_IN_SPAN
    while len(steps := np.unique((as_of - clock.start) // step)) > most:
        step *= 2
    return clock.start + step * steps if len(steps) else np.array([clock.start])


def _features(counts: Floats32, ever: Floats32, rarest: float) -> Floats32:
    own, totals, shares = counts[:, :-1], counts[:, -1:], {EVER: ever}
    for reach in (THREE, ONE, QUARTER):
        prior_events = np.divide(PRIOR_CASES, shares[reach + 1])
        shares[reach] = (own[..., reach] + PRIOR_CASES) / (totals[..., reach] + prior_events)
    odds = {reach: logit(share.clip(rarest, SUREST)) for reach, share in shares.items()}
    columns = {
        "level": odds[ONE] / LEVEL_SCALE,
        "over_quarter": odds[QUARTER] - odds[ONE],
        "over_one": odds[ONE] - odds[THREE],
        "first_times": np.log((own[..., FIRST_TIMES] + 0.5) / (own[..., THREE] + 1)) + 1,
        "over_ever": (odds[EVER] - odds[ONE]) / 2,
        "evidence": np.log1p(own[..., THREE]) / 3 - 1,
    }
    return np.stack([columns[name] for name in TREND_FEATURES], 2)
