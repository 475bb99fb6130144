"""One object's Kalman steps.

A state is [D + 1, D]: the covariance that the data has explained, P∞ - P, above the mean m. So a new object's is all
zeros, and moving it on needs no process noise. Each part of D, such as the offset, has R coordinates.

A correction is the packed row (g, C) that takes a predicted state to a filtered one: m += P Hᵀg, P -= P HᵀC H P.
"""

from typing import NamedTuple

from sftl_lightning.inference.compiled import blanks, helper
from sftl_lightning.inference.matern import transition
from sftl_lightning.inference.matrices import add_scaled, multiply, packed_index, set_scaled
from streamkit.arrays import Floats


class Scratch(NamedTuple):
    transition: Floats
    flat: Floats
    turned: Floats
    square: Floats
    wide: Floats

    @classmethod
    def of(cls, rank: int, order: int) -> Scratch:
        size = rank * (order + 1)
        return cls(*blanks((order, order), size**2, size**2, (rank, rank), (rank, size)))


@helper()
def advance(series: Floats, x: float, state: Floats, out: Floats, spread: bool, scratch: Scratch) -> None:
    """A m and, with `spread`, A X Aᵀ, for x = λΔ. `out` may be `state`."""
    A, size = scratch.transition, state.shape[1]
    transition(series, x, A)
    _mix_parts(A, state[size], scratch.flat[:size])
    set_scaled(out[size], 1.0, scratch.flat)
    if spread:
        _mix_parts(A, state[:size].reshape(size * size), scratch.flat)
        for i in range(size):
            for j in range(size):
                scratch.turned[i * size + j] = scratch.flat[j * size + i]
        _mix_parts(A, scratch.turned, out[:size].reshape(size * size))


@helper()
def _mix_parts(A: Floats, parts: Floats, out: Floats) -> None:
    """Multiply by blockdiag(1, A) ⊗ I."""
    length = len(parts) // (len(A) + 1)
    set_scaled(out[:length], 1.0, parts)
    for a in range(len(A)):
        mixed = out[(a + 1) * length : (a + 2) * length]
        set_scaled(mixed, A[a, 0], parts[length:])
        for b in range(1, len(A)):
            add_scaled(mixed, A[a, b], parts[(b + 1) * length :])


@helper()
def project(stationary: Floats, prior_mean: Floats, state: Floats, cross: Floats, mean: Floats) -> None:
    """The factor's mean μ + H m, and its covariance H P with the state."""
    rank, size = cross.shape
    for r in range(rank):
        mean[r] = prior_mean[r] + state[size, r] + state[size, rank + r]
        for column in range(size):
            cross[r, column] = -state[r, column] - state[rank + r, column]
        for part in range(len(stationary)):
            cross[r, part * rank + r] += stationary[part]


@helper()
def factor_covariance(cross: Floats, out: Floats) -> None:
    """H P Hᵀ from H P."""
    rank = len(cross)
    for i in range(rank):
        for j in range(rank):
            out[i, j] = cross[i, j] + cross[i, rank + j]


@helper()
def weigh(correction: Floats, cross: Floats, scratch: Scratch) -> None:
    """Leave C in `scratch.square`, and C H P in `scratch.wide`."""
    rank = len(cross)
    for i in range(rank):
        for j in range(i + 1):
            scratch.square[i, j] = scratch.square[j, i] = correction[packed_index(rank, i, j)]
    multiply(scratch.square, cross, scratch.wide)


@helper()
def condition(state: Floats, cross: Floats, correction: Floats, out: Floats, scratch: Scratch) -> None:
    """Apply a correction. `out` may be `state`."""
    rank, size = cross.shape
    weigh(correction, cross, scratch)
    for i in range(size):
        mean = state[size, i]
        for r in range(rank):
            mean += cross[r, i] * correction[r]
        out[size, i] = mean
        for j in range(i + 1):
            explained = state[i, j]
            for r in range(rank):
                explained += cross[r, i] * scratch.wide[r, j]
            out[i, j] = out[j, i] = explained
