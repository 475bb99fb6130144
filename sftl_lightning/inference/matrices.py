"""Algebra on matrices too small to repay a call to BLAS."""

from sftl_lightning.inference.compiled import helper
from streamkit.arrays import Floats


@helper()
def add_scaled(total: Floats, weight: float, vector: Floats) -> None:
    for i in range(len(total)):
        total[i] += weight * vector[i]


@helper()
def set_scaled(out: Floats, weight: float, vector: Floats) -> None:
    for i in range(len(out)):
        out[i] = weight * vector[i]


@helper()
def clear(vector: Floats) -> None:
    for i in range(len(vector)):
        vector[i] = 0.0


@helper()
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@helper()
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    for i in range(len(left)):
        for j in range(right.shape[1]):
            total = 0.0
            for k in range(len(right)):
                total += left[i, k] * right[k, j]
            out[i, j] = total


@helper()
def invert(matrix: Floats) -> None:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination."""
    size = len(matrix)
    for k in range(size):
        pivot = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor = matrix[i, k]
                matrix[i, k] = 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]


@helper()
def packed_index(rank: int, row: int, column: int) -> int:
    """Where a packed row holds the matrix's entry, for column <= row."""
    return rank + row * (row + 1) // 2 + column


@helper()
def pack_moments(mean: Floats, covariance: Floats, moments: Floats) -> None:
    """A factor's E[u] and E[u uᵀ] as one packed row."""
    rank = len(mean)
    for i in range(rank):
        moments[i] = mean[i]
        for j in range(i + 1):
            moments[packed_index(rank, i, j)] = covariance[i, j] + mean[i] * mean[j]
