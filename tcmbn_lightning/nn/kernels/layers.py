"""Ordinary layers and their gradients, as loops that vectorise. A `_backward` returns its input's gradient first."""

import numpy as np

from streamkit.arrays import Floats32
from tcmbn_lightning.nn.kernels.compiled import ONE, ZERO, Arrays, f32, kernel, u32

LOG2_E = f32(np.log2(np.e))

# 2**f on [-0.5, 0.5], to a relative 2e-7.
_SERIES = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
_, C1, C2, C3, C4, C5 = _SERIES.convert(kind=np.polynomial.Polynomial).coef.astype(f32)

NORM_EPS = 1e-6
# erfc to 1.5e-7, from Abramowitz and Stegun 7.1.26.
P, A1, A2, A3, A4, A5 = np.array([0.3275911, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429], f32)
HALF, ROOT_HALF, NORMAL_PEAK = f32(0.5), f32(0.5**0.5), f32((2 * np.pi) ** -0.5)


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


@kernel()
def dropout(values: Floats32, rate: float, counter: int) -> Floats32:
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
def add_to(target: Floats32, rows: Floats32) -> None:
    """`target[: len(rows)] += rows`"""
    flat_target, flat_rows = target.reshape(-1), rows.reshape(-1)
    for i in range(flat_rows.size):
        flat_target[i] += flat_rows[i]


@kernel()
def softmax_columns(values: Floats32, scale: f32) -> tuple[Floats32, Floats32]:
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
def linear(x: Floats32, weight: Floats32, bias: Floats32) -> Floats32:
    y = x @ weight.T
    for n in range(len(y)):
        for c in range(len(bias)):
            y[n, c] += bias[c]
    return y


@kernel()
def linear_backward(grad: Floats32, x: Floats32, weight: Floats32) -> Arrays:
    return grad @ weight, grad.T @ x, np.ones(len(grad), f32) @ grad


@kernel()
def add_and_norm(x: Floats32, update: Floats32, gain: Floats32, bias: Floats32) -> Arrays:
    """LayerNorm(x + update), the standardised sum, and the inverse of each row's deviation."""
    events, width = x.shape
    y, standard, inverse = np.empty_like(x), np.empty_like(x), np.empty(events, f32)
    for n in range(events):
        total, squares = ZERO, ZERO
        for c in range(width):
            standard[n, c] = x[n, c] + update[n, c]
            total += standard[n, c]
        mean = total / f32(width)
        for c in range(width):
            standard[n, c] -= mean
            squares += standard[n, c] * standard[n, c]
        inverse[n] = scale = ONE / np.sqrt(squares / f32(width) + f32(NORM_EPS))
        for c in range(width):
            standard[n, c] *= scale
            y[n, c] = standard[n, c] * gain[c] + bias[c]
    return y, standard, inverse


@kernel()
def norm_backward(grad: Floats32, standard: Floats32, inverse: Floats32, gain: Floats32) -> Arrays:
    events, width = grad.shape
    grad_x, grad_gain, grad_bias = np.empty_like(grad), np.zeros(width, f32), np.zeros(width, f32)
    for n in range(events):
        total, along = ZERO, ZERO
        for c in range(width):
            total += grad[n, c] * gain[c]
            along += grad[n, c] * gain[c] * standard[n, c]
        total, along, scale = total / f32(width), along / f32(width), inverse[n]
        for c in range(width):
            grad_x[n, c] = scale * (grad[n, c] * gain[c] - total - along * standard[n, c])
            grad_gain[c] += grad[n, c] * standard[n, c]
            grad_bias[c] += grad[n, c]
    return grad_x, grad_gain, grad_bias


@kernel()
def gelu(x: Floats32) -> Arrays:
    """x Φ(x), and its slope."""
    flat = x.reshape(-1)
    y, slope = np.empty_like(flat), np.empty_like(flat)
    for i in range(flat.size):
        value = flat[i]
        t = ONE / (ONE + P * ROOT_HALF * abs(value))
        bell = exp_nonpositive(-HALF * value * value)
        tail = HALF * bell * t * (A1 + t * (A2 + t * (A3 + t * (A4 + t * A5))))
        below = ONE - tail if value > 0 else tail
        y[i], slope[i] = value * below, below + value * NORMAL_PEAK * bell
    return y.reshape(x.shape), slope.reshape(x.shape)
