"""RMSE, MAE and coverage, summed as entries pass."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.intervals import Z90
from streamkit.arrays import Floats


class Answers(NamedTuple):
    """The predictive distribution of each of some entries, noise included, in the user's units."""

    means: Floats
    stds: Floats

    def anomalies(self, values: Floats) -> Floats:
        return np.abs(values - self.means) / self.stds

    def terms(self, values: Floats) -> Floats:
        """What each entry adds to a `ErrorSums`, [4, entries]."""
        errors = np.abs(values - self.means)
        return np.array([np.ones(len(values)), errors**2, errors, errors <= Z90 * self.stds])


@dataclass
class ErrorSums:
    count: float = 0.0
    squared_error: float = 0.0
    absolute_error: float = 0.0
    covered: float = 0.0

    def add(self, terms: Floats) -> None:
        vars(self).update(zip(vars(self), (terms.sum(axis=1) + list(vars(self).values())).tolist(), strict=True))

    def scores(self, prefix: str = "") -> dict[str, float]:
        if not self.count:
            return {}
        squared, absolute, covered = (total / self.count for total in astuple(self)[1:])
        return {f"{prefix}rmse": squared**0.5, f"{prefix}mae": absolute, f"{prefix}coverage90": covered}
