"""An object that was never seen is answered by the series that it could be like."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sftl_lightning.inference.observation import Answers, Normal, observed
from sftl_lightning.stream.entries import Entries
from sftl_lightning.stream.series import SeriesTable
from streamkit.arrays import Indices

MOST_PEERS, ROWS_AT_ONCE = 16, 2**16


def peers_of(entries: Entries, rows: Indices, series: SeriesTable) -> Iterator[tuple[Indices, Indices]]:
    """Batches of pairs: one of these rows that has an unseen object, and a series that has its other objects."""
    if not (len(rows) and series.is_whole) or series.is_full:
        return
    learned, codes = np.random.default_rng(0).permutation(series.learned), series.codes_of(entries[rows])
    for unseen in np.unique(codes[(codes < 0).any(axis=1)] < 0, axis=0):
        alike, keys = np.flatnonzero(((codes < 0) == unseen).all(axis=1)), list(range(codes.shape[1]))
        peers = pd.DataFrame(np.where(unseen, -1, series.rows.codes[learned])).assign(peer=learned)
        peers = peers.groupby(keys).head(MOST_PEERS)
        for part in np.split(alike, range(ROWS_AT_ONCE, len(alike), ROWS_AT_ONCE)):
            if len(pairs := pd.DataFrame(codes[part]).assign(row=rows[part]).merge(peers, on=keys)):
                yield pairs.row.to_numpy(), pairs.peer.to_numpy()


def one_more(answers: Answers, groups: Indices) -> Answers:
    """For a further draw from each group of answers, numbered from 0."""
    sizes = np.bincount(groups)
    means = np.bincount(groups, answers.means) / sizes
    between = np.bincount(groups, (answers.means - means[groups]) ** 2) / np.maximum(sizes - 1, 1)
    return observed(Normal(means, np.sqrt(np.bincount(groups, answers.stds**2) / sizes + between * (1 + 1 / sizes))))
