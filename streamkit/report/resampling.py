"""Intervals from drawing whole entities or series again, since the events of one are not independent."""

import numpy as np
from numpy.typing import NDArray

from streamkit.arrays import Floats

RESAMPLES, FEWEST_UNITS, MOST_UNITS = 2000, 20, 2000


def units_of(owners: NDArray[np.integer], name: str) -> tuple[NDArray[np.intp], str]:
    """What is drawn, as a number for each row, and in words. Too few owners give way to stretches of rows."""
    distinct, units = np.unique(owners, return_inverse=True)
    if len(distinct) < FEWEST_UNITS:
        return np.arange(len(owners)) * FEWEST_UNITS // len(owners), f"{FEWEST_UNITS} stretches of the data"
    return units % MOST_UNITS, f"{len(distinct):,} {name}"


def resampled_sums(units: NDArray[np.intp], *terms: NDArray[np.floating]) -> Floats:
    """[terms, resamples]: each term's sum over the rows of units drawn with replacement."""
    sums = np.array([np.bincount(units, own) for own in terms])
    count = sums.shape[1]
    return sums @ np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES).T
