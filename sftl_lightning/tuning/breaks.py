"""Taking a few breaks out of the values that tuning reads: a relaunch, a moved sensor, a run of -9999.

The filter follows such a break by a jump. Variances that had to explain it would make every forecast wild.
"""

import numpy as np
import pandas as pd

from sftl_lightning.stream.entries import Entries
from streamkit.arrays import Flags, Floats, Indices

# A change is a break if it is so many times the largest of all but a few, and wild if it is so many times the usual.
BREAK, FEW, WILD, USUAL = 1.7, 3, 50.0, 0.9
# More than a few would be a pattern, such as weekends. Together they must be this share of the series' variance.
LEAST_SHARE = 0.3
# Values between wild changes are left out if they are at most this share of a series, and so is a long constant end.
GLITCH_SHARE, LONG_RUN = 0.2, 20
BURSTY, MOST_PATIENCE = 1.2, 8.0


def without_glitches(entries: Entries, step: float) -> Entries:
    """Nor constant ends. Each series keeps some entries."""
    entries = entries[~_in_constant_ends(entries)]
    changes, sizes, wild = _changes(entries, step)
    is_glitch = _offsets(entries, changes.where(sizes > wild, 0)).abs() > wild
    return entries[~(is_glitch & (is_glitch.groupby(entries.series).transform("mean") <= GLITCH_SHARE)).to_numpy()]


def without_breaks(entries: Entries, step: float) -> Entries:
    """Each series keeps the level that most of its values have."""
    (changes, sizes, wild), series, values = _changes(entries, step), entries.series, pd.Series(entries.values)
    tame = sizes.mask(sizes > wild, 0)
    ordinary = tame.where(tame.groupby(series).rank(method="first", ascending=False) > FEW, 0)
    is_break = sizes > BREAK * ordinary.groupby(series).transform("max")
    cleaned = values - _offsets(entries, changes.where(is_break, 0))
    before, after = (own.groupby(series).transform("var") for own in (values, cleaned))
    return entries.with_values(np.where(after < (1 - LEAST_SHARE) * before, cleaned, values))


def patiences(entries: Entries, series: Indices) -> Floats:
    """1 for a series whose changes are Gaussian, and more for one like rain, whose bursts are no breaks."""
    changes = pd.Series(entries.values).groupby(series).diff().abs()
    burstiness = (changes**2).groupby(series).mean() / changes.groupby(series).mean() ** 2 / (np.pi / 2)
    return (burstiness / BURSTY).fillna(1).clip(1, MOST_PATIENCE).to_numpy()


def _changes(entries: Entries, step: float) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Each one since the series' previous value, its size for a step, and the size from which that is wild."""
    changes = pd.DataFrame({"value": entries.values, "time": entries.times}).groupby(entries.series).diff().fillna(0)
    sizes = changes.value.abs() / (changes.time / step).clip(lower=1)
    return changes.value, sizes, WILD * sizes.groupby(entries.series).transform("quantile", USUAL).replace(0, np.inf)


def _offsets(entries: Entries, changes: pd.Series) -> pd.Series:
    offsets = changes.groupby(entries.series).cumsum()
    return offsets - offsets.groupby(entries.series).transform("quantile", 0.5, interpolation="lower")


def _in_constant_ends(entries: Entries) -> Flags:
    """Before a product's launch or after its end. Dry spells come in the middle too."""
    series = entries.series
    runs = pd.Series(entries.values).groupby(series).diff().ne(0).groupby(series).cumsum()
    lengths, count = runs.groupby([series, runs]).transform("size"), runs.groupby(series).transform("max")
    is_end = (runs == 1) | (runs == count)
    others = lengths.mask(is_end, 0).groupby(series).transform("max")
    return (is_end & (count > LONG_RUN) & (lengths >= np.maximum(LONG_RUN, 2 * others))).to_numpy()
