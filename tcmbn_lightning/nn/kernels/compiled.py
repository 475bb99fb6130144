"""What the kernels share: how they are compiled, when they apply, and an `exp` and a dropout that vectorise."""

from functools import partial

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
# A kernel given a signature is compiled (or read from the cache) on import, not in the first epoch.
kernel = partial(numba.njit, cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})

f32, u32 = np.float32, np.uint32
Floats = NDArray[f32]
Indices = NDArray[np.int64]

ZERO, ONE = f32(0), f32(1)
LOG2_E = f32(np.log2(np.e))

# 2**f on [-0.5, 0.5], to a relative 2e-7.
_SERIES = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
_, C1, C2, C3, C4, C5 = _SERIES.convert(kind=np.polynomial.Polynomial).coef.astype(f32)


def kernels_apply(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def as_array(tensor: Tensor) -> Floats:
    return tensor.detach().contiguous().numpy()


@kernel()
def exp_nonpositive(x: f32) -> f32:
    """exp(x) for x ≤ 0. libm's is a call, which would keep a loop scalar.

    The floor of 2**-40 is lost in any float32 sum, and keeps products clear of the slow subnormal range.
    """
    power = x * LOG2_E
    power = f32(-40) if power < f32(-40) else power
    whole = np.rint(power)
    f = power - whole
    scale = np.int32((np.int32(whole) + 127) << 23).view(f32)
    square = f * f
    return scale * (ONE + f * C1 + square * (C2 + f * C3 + square * (C4 + f * C5)))


def dropout_counter(rate: float) -> int:
    """Where a call's masks start, drawn from torch's generator so that its seed decides them."""
    return int(torch.randint(2**32, ())) if rate else 0


@kernel()
def dropout(values: Floats, rate: float, counter: int) -> Floats:
    """The mask is a hash of `counter` plus each value's index, so a backward pass can draw it again."""
    if rate == 0:
        return values
    dropped = np.empty_like(values)
    source, target = values.reshape(-1), dropped.reshape(-1)
    cut, gain = u32(rate * 2.0**32), f32(1 / (1 - rate))
    for i in range(source.size):
        bits = u32(u32(counter + i) * u32(0x9E3779B1))
        bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x85EBCA6B))
        bits = u32(u32(bits ^ (bits >> u32(13))) * u32(0xC2B2AE35))
        target[i] = source[i] * (gain if bits >= cut else ZERO)
    return dropped


@kernel()
def add_to(target: Floats, rows: Floats) -> None:
    """`target[: len(rows)] += rows`"""
    flat_target, flat_rows = target.reshape(-1), rows.reshape(-1)
    for i in range(flat_rows.size):
        flat_target[i] += flat_rows[i]


@kernel()
def softmax_columns(values: Floats, scale: f32) -> tuple[Floats, Floats]:
    """Softmax of `scale * values` down each column, in place. Returns the maxima and the sums of `exp` below them."""
    rows, columns = values.shape
    largest, total = values[0].copy(), np.zeros(columns, f32)
    for j in range(rows):
        for i in range(columns):
            largest[i] = values[j, i] if values[j, i] > largest[i] else largest[i]
    for j in range(rows):
        for i in range(columns):
            share = exp_nonpositive((values[j, i] - largest[i]) * scale)
            values[j, i] = ZERO if values[j, i] == -np.inf else share
            total[i] += values[j, i]
    inverse = ONE / total
    for j in range(rows):
        for i in range(columns):
            values[j, i] *= inverse[i]
    return largest, total


@kernel()
def whole_vectors(count: int) -> int:
    """`count` rounded up so that a loop over it leaves no scalar remainder."""
    return -(-count // 8) * 8
