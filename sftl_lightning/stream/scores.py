"""RMSE, MAE and coverage, summed as entries pass."""

from dataclasses import astuple, dataclass

from streamkit.arrays import Floats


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
