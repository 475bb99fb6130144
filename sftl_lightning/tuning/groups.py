"""Which series move together, and so share a course."""

from typing import NamedTuple

import numpy as np

from streamkit.arrays import Floats, Indices

# A series follows its group's course if the other members' mean explains this share of its variance.
LEAST_EXPLAINED = 0.1
FEWEST_SHARED = 20
# More members make a course more precise, so groups must leave no more than this of what one course for all does.
SPLIT_GAIN = 0.7


class Groups(NamedTuple):
    mode: int
    """The one whose objects are the groups, or -1 for one group of all."""
    of_series: Indices
    loadings: Floats
    """0 for a series that stands alone."""


def choose_groups(codes: Indices, series: Indices, slots: Indices, values: Floats) -> Groups:
    """From standardised values, each with its series' row of `codes` and a slot of time."""
    modes = [-1, *(range(codes.shape[1]) if codes.shape[1] > 1 else ())]
    found = [_grouped(mode, codes[:, mode] * (mode >= 0), series, slots, values) for mode in modes]
    return min(found, key=lambda pair: (1 - pair[0]) * (1 if pair[1].mode >= 0 else SPLIT_GAIN))[1]


def _grouped(mode: int, groups: Indices, series: Indices, slots: Indices, values: Floats) -> tuple[float, Groups]:
    """With the mean share of a series' variance that the others of its group explain."""
    values = values - (np.bincount(series, values) / np.maximum(np.bincount(series), 1))[series]
    sums, counts = np.zeros((2, len(values)))
    for sign, owners in ((1, groups[series]), (-1, series)):
        cells = np.unique(slots * len(groups) + owners, return_inverse=True)[1]
        sums, counts = sums + sign * np.bincount(cells, values)[cells], counts + sign * np.bincount(cells)[cells]
    others, terms = sums / np.maximum(counts, 1), len(groups)
    cross, square, own, shared = (
        np.bincount(series, part, terms) for part in (values * others, others**2, values**2, counts > 0)
    )
    explained = np.maximum(cross, 0) ** 2 / np.maximum(square * own, 1e-300) * (shared >= FEWEST_SHARED)
    follows = explained >= LEAST_EXPLAINED
    follows &= np.bincount(groups, follows)[groups] > 1
    slopes = np.where(follows, cross / np.maximum(square, 1e-300), 0)
    typical = np.bincount(groups, slopes) / np.maximum(np.bincount(groups, follows), 1)
    return float((explained * follows).mean()), Groups(mode, groups, slopes / np.maximum(typical[groups], 1e-300))
