"""The prior on a factor's coordinate, v0 + v1·Matérn(ν, ℓ), as a linear system.

The state is a constant offset, then the trajectory g and its ν - 1/2 derivatives, the k-th divided by λᵏ for
λ = √(2ν)/ℓ. The coordinate is offset + g.
"""

import math
from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import helper
from streamkit.arrays import Floats

ORDERS = {"matern12": 1, "matern32": 2, "matern52": 3}
# Of g with itself and its scaled derivatives, for v1 = 1.
COVARIANCES = (1.0, 0.0, -1 / 3)


class Dynamics(NamedTuple):
    rates: Floats
    """λ for each mode."""
    stationary: Floats
    """[M, 1 + order]: H P∞, the prior covariance of a coordinate with its state."""
    series: Floats
    """[order, order, order]: g moves on by e⁻ˣ Σ xᵏ series[k] in a time x/λ."""
    transposed_series: Floats


def dynamics(kernel: str, offset_variances: Floats, variances: Floats, lengthscales: Floats) -> Dynamics:
    order = ORDERS[kernel]
    # The drift matrix has the one eigenvalue -1, so its exponential's series ends once that is taken out.
    nilpotent = np.eye(order) + np.eye(order, k=1)
    nilpotent[-1] -= [math.comb(order, k) for k in range(order)]
    series = np.array([np.linalg.matrix_power(nilpotent, k) / math.factorial(k) for k in range(order)])
    stationary = np.column_stack([offset_variances, np.outer(variances, COVARIANCES[:order])])
    return Dynamics(math.sqrt(2 * order - 1) / lengthscales, stationary, series, series.mT.copy())


@helper()
def transition(series: Floats, x: float, out: Floats) -> None:
    """The matrix A that moves g and its derivatives on by x = λΔ."""
    # Nothing of the past is left by then, and an object never seen has waited for ever.
    x = min(x, 200.0)
    decay = math.exp(-x)
    for i in range(len(out)):
        for j in range(len(out)):
            total = 0.0
            for k in range(len(out) - 1, -1, -1):
                total = total * x + series[k, i, j]
            out[i, j] = decay * total
