"""Which series move together, and so share courses."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from streamkit.arrays import Floats, Indices

# A series follows its group's course if the other members' mean explains this share of its variance.
LEAST_EXPLAINED = 0.1
FEWEST_SHARED = 20
# More members make a course more precise, so groups must leave no more than this of what one course for all does.
SPLIT_GAIN = 0.7
# A large group gets further courses, such as how much of a weekend a day is, down to this share of its first.
MEMBERS_A_COURSE, MOST_COURSES, WEAKEST_COURSE = 13, 6, 0.002
# A series' own waves can hold its usual day, so the courses are chosen with this much of that taken out.
USUAL_DAY = 0.7
EM_ROUNDS, LEAST_NOISE = 20, 0.01


class Groups(NamedTuple):
    mode: int
    """The one whose objects are the groups, or -1 for one group of all."""
    of_series: Indices
    loadings: Floats
    """[series, courses]: all 0 for a series that stands alone."""
    strengths: Floats
    """Each course's variance, over the first's."""


def choose_groups(codes: Indices, series: Indices, slots: Indices, hours: Indices, values: Floats) -> Groups:
    """From standardised values, each with its series' row of `codes`, its slot of time and that of its day."""
    modes = [-1, *(range(codes.shape[1]) if codes.shape[1] > 1 else ())]
    found = [_grouped(mode, codes[:, mode] * (mode >= 0), series, slots, values) for mode in modes]
    groups = min(found, key=lambda pair: (1 - pair[0]) * (1 if pair[1].mode >= 0 else SPLIT_GAIN))[1]
    follows = groups.loadings[:, 0] > 0
    sizes = np.bincount(groups.of_series, follows)
    if not follows.any() or (rank := min(int(sizes[sizes > 0].min()) // MEMBERS_A_COURSE, MOST_COURSES)) < 2:
        return groups
    loadings, strengths, values = np.zeros((len(codes), rank)), [], _centered(series, values)
    values -= USUAL_DAY * pd.Series(values).groupby([series, hours]).transform("mean").to_numpy()
    for group in np.flatnonzero(sizes):
        members = follows & (groups.of_series == group)
        rows = members[series]
        loadings[members], variances = _factor_analysis(
            members.cumsum()[series[rows]] - 1, slots[rows], values[rows], rank
        )
        strengths.append(variances / variances[0])
    strong = np.mean(strengths, axis=0) >= WEAKEST_COURSE
    return (
        groups._replace(loadings=loadings[:, strong], strengths=np.mean(strengths, axis=0)[strong])
        if strong[1]
        else groups
    )


def _centered(series: Indices, values: Floats) -> Floats:
    return values - (np.bincount(series, values) / np.maximum(np.bincount(series), 1))[series]


def _factor_analysis(series: Indices, slots: Indices, values: Floats, rank: int) -> tuple[Floats, Floats]:
    """By EM, since values are missing. The loadings of uncorrelated courses, at a size of 1, and their variances."""
    slots = np.unique(slots, return_inverse=True)[1]
    seen, sums = (csr_array((own, (series, slots))) for own in (np.ones(len(values)), values))
    loadings = np.random.default_rng(0).normal(0, 0.3, (seen.shape[0], rank))
    squares, counts, noises = np.bincount(series, values**2), np.bincount(series), np.ones((len(loadings), 1))
    for _ in range(EM_ROUNDS):
        grams = seen.T @ (loadings[:, :, None] * (loadings / noises)[:, None]).reshape(len(loadings), -1)
        covariances = np.linalg.inv(grams.reshape(-1, rank, rank) + np.eye(rank))
        courses = np.matvec(covariances, sums.T @ (loadings / noises))
        moments, crosses = covariances + courses[:, :, None] * courses[:, None], sums @ courses
        loadings = np.matvec(np.linalg.inv((seen @ moments.reshape(len(moments), -1)).reshape(-1, rank, rank)), crosses)
        noises = np.maximum((squares - (loadings * crosses).sum(axis=1)) / counts, LEAST_NOISE)[:, None]
        loadings = loadings @ np.linalg.cholesky(moments.mean(axis=0))
    directions, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    return directions * np.sqrt(len(loadings)), sizes**2


def _grouped(mode: int, groups: Indices, series: Indices, slots: Indices, values: Floats) -> tuple[float, Groups]:
    """With the mean share of a series' variance that the others of its group explain."""
    values = _centered(series, values)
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
    return float((explained * follows).mean()), Groups(
        mode, groups, (slopes / np.maximum(typical[groups], 1e-300))[:, None], np.ones(1)
    )
