"""All that follows attention in a transformer block, as one call each way.

At the paper's sizes these layers take a few microseconds each, far less than it costs torch to dispatch them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tcmbn_lightning.nn.kernels.compiled import (
    ONE,
    ZERO,
    Floats,
    add_to,
    as_array,
    dropout,
    dropout_counter,
    exp_nonpositive,
    f32,
    kernel,
)

NORM_EPS = 1e-6
# erfc to 1.5e-7, from Abramowitz and Stegun 7.1.26.
P, A1, A2, A3, A4, A5 = np.array([0.3275911, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429], f32)
HALF, ROOT_HALF, NORMAL_PEAK = f32(0.5), f32(0.5**0.5), f32((2 * np.pi) ** -0.5)

PARAMETERS = "Tuple((f4[:, ::1], f4[::1], f4[::1], f4[::1], f4[:, ::1], f4[::1], f4[:, ::1], f4[::1], f4[::1], f4[::1]))"
SAVED = "Tuple((f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1]))"
Arrays = tuple[Floats, ...]


@kernel()
def _linear(x: Floats, weight: Floats, bias: Floats) -> Floats:
    y = x @ weight.T
    for n in range(len(y)):
        for c in range(len(bias)):
            y[n, c] += bias[c]
    return y


@kernel()
def _linear_backward(grad: Floats, x: Floats, weight: Floats) -> Arrays:
    return grad @ weight, grad.T @ x, np.ones(len(grad), f32) @ grad


@kernel()
def _add_and_norm(x: Floats, update: Floats, gain: Floats, bias: Floats) -> Arrays:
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
def _norm_backward(grad: Floats, standard: Floats, inverse: Floats, gain: Floats) -> Arrays:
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
def _gelu(x: Floats) -> Arrays:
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


@kernel(f"(f4[:, ::1], f4[:, ::1], {PARAMETERS}, f8, i8)")
def _forward(x: Floats, attended: Floats, parameters: Arrays, rate: float, counter: int) -> tuple[Floats, Arrays]:
    merge, merge_bias, gain_1, bias_1, into, into_bias, out_of, out_of_bias, gain_2, bias_2 = parameters
    update = dropout(_linear(attended, merge, merge_bias), rate, counter)
    middle, standard_1, inverse_1 = _add_and_norm(x, update, gain_1, bias_1)
    inner, slope = _gelu(_linear(middle, into, into_bias))
    inner = dropout(inner, rate, counter + 2 * x.size)
    update = dropout(_linear(inner, out_of, out_of_bias), rate, counter + x.size)
    y, standard_2, inverse_2 = _add_and_norm(middle, update, gain_2, bias_2)
    return y, (standard_1, inverse_1, middle, inner, slope, standard_2, inverse_2)


@kernel(f"(f4[:, ::1], {SAVED}, f4[:, ::1], {PARAMETERS}, f8, i8)")
def _backward(
    grad: Floats, saved: Arrays, attended: Floats, parameters: Arrays, rate: float, counter: int
) -> tuple[Arrays, ...]:
    merge, _, gain_1, _, into, _, out_of, _, gain_2, _ = parameters
    standard_1, inverse_1, middle, inner, slope, standard_2, inverse_2 = saved
    # Each step returns the gradient of its input, then those of its parameters.
    norm_2 = _norm_backward(grad, standard_2, inverse_2, gain_2)
    out_of_inner = _linear_backward(dropout(norm_2[0], rate, counter + grad.size), inner, out_of)
    into_inner = _linear_backward(dropout(out_of_inner[0], rate, counter + 2 * grad.size) * slope, middle, into)
    add_to(into_inner[0], norm_2[0])
    norm_1 = _norm_backward(into_inner[0], standard_1, inverse_1, gain_1)
    merge_heads = _linear_backward(dropout(norm_1[0], rate, counter), attended, merge)
    return (norm_1[0], merge_heads[0]), merge_heads[1:], norm_1[1:], into_inner[1:], out_of_inner[1:], norm_2[1:]


class AfterAttention(torch.autograd.Function):
    """The rest of `Block.forward`, for float32 on the CPU. `parameters` are each layer's weight and bias, in order."""

    @staticmethod
    def forward(ctx: Any, rate: float, x: Tensor, attended: Tensor, *parameters: Tensor) -> Tensor:
        ctx.arguments = as_array(attended), tuple(map(as_array, parameters)), rate, dropout_counter(rate)
        y, ctx.saved = _forward(as_array(x), *ctx.arguments)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pairs = _backward(as_array(grad), ctx.saved, *ctx.arguments)
        return None, *(torch.from_numpy(gradient) for pair in pairs for gradient in pair)
