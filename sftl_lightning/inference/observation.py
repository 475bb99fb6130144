"""How a value relates to what the model learns, which is Gaussian.

Counts are learned as √(y + 3/8), whose noise is about the same at every level (Anscombe, 1948). Below 0 that goes on as
a straight line, so that a stray negative value does no harm.
"""

from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.intervals import Z90
from streamkit.arrays import Floats

ANSWER_COLUMNS = "mean", "std", "lower", "upper"
OFFSET = 3 / 8
ROOT_OF_ZERO = OFFSET**0.5
# An interval of counts ends at whole numbers, and takes in one that it misses by no more than this.
SLACK = 0.25


class Normal(NamedTuple):
    means: Floats
    stds: Floats


class Answers(NamedTuple):
    """The predictive distribution of each of some values, noise included, with its 90% interval."""

    means: Floats
    stds: Floats
    lowers: Floats
    uppers: Floats

    def within(self, lows: Floats, highs: Floats) -> Answers:
        means, lowers, uppers = (np.minimum(np.maximum(own, lows), highs) for own in (self[0], *self[2:]))
        return Answers(means, self.stds, lowers, uppers)

    def anomalies(self, values: Floats) -> Floats:
        return np.abs(values - self.means) / self.stds

    def covers(self, values: Floats) -> np.ndarray:
        return (self.lowers <= values) & (values <= self.uppers)

    def terms(self, values: Floats) -> Floats:
        """What each value adds to an `ErrorSums`, [4, values]."""
        errors = np.abs(values - self.means)
        return np.array([np.ones(len(values)), errors**2, errors, self.covers(values)])


def modelled(values: Floats, counts: bool | None) -> Floats:
    if not counts:
        return values
    return np.sqrt(np.maximum(values, 0) + OFFSET) + np.minimum(values, 0) / (2 * ROOT_OF_ZERO)


def observed(normal: Normal, counts: bool | None = False, excess: Floats | float = 1.0) -> Answers:
    """The values' distribution, from that of what is `modelled`.

    Args:
        excess: the errors' mean square over `stds` squared, which are made to fit the interval. Rare counts have more.
    """
    means, stds = normal
    if not counts:
        return Answers(means, stds, means - Z90 * stds, means + Z90 * stds)
    squares = np.maximum(means, ROOT_OF_ZERO) ** 2
    # An early answer's great doubt must not pass for a large count.
    expected = _squared(means) + np.minimum(np.minimum(excess * stds**2, np.maximum(stds**2, OFFSET)), squares + 1)
    lowers, uppers = np.ceil(_squared(means - Z90 * stds) - SLACK), np.floor(_squared(means + Z90 * stds) + SLACK)
    spreads = stds * np.sqrt(4 * squares + 2 * stds**2)
    return Answers(expected, spreads, np.minimum(lowers, expected), np.maximum(uppers, expected))


def _squared(roots: Floats) -> Floats:
    return np.maximum(roots, ROOT_OF_ZERO) ** 2 - OFFSET + np.minimum(roots - ROOT_OF_ZERO, 0) * 2 * ROOT_OF_ZERO
