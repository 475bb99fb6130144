"""A transformer block as one call each way.

At the paper's sizes its layers take a few microseconds each, far less than it costs torch to dispatch them.
"""

from typing import Any

import torch
from numba import float64, int64, types
from torch import Tensor

from tcmbn_lightning.nn.kernels.attention import attend, attend_backward
from tcmbn_lightning.nn.kernels.compiled import MATRIX, VECTOR, Arrays, Floats, Indices, as_array, kernel
from tcmbn_lightning.nn.kernels.layers import add_and_norm, add_to, dropout, gelu, linear, linear_backward, norm_backward

# Offsets, heads, d_k, the dropout rate, and a counter for each of the four dropout masks.
Settings = tuple[Indices, int, int, float, Indices]
SETTINGS = types.Tuple((int64[::1], int64, int64, float64, int64[::1]))
LINEAR, NORM = (MATRIX, VECTOR), (VECTOR, VECTOR)
PARAMETERS = types.Tuple((MATRIX, *LINEAR, *NORM, *LINEAR, *LINEAR, *NORM))
SAVED = types.Tuple((*[MATRIX] * 8, VECTOR, VECTOR))


@kernel((MATRIX, PARAMETERS, SETTINGS))
def _forward(x: Floats, parameters: Arrays, settings: Settings) -> tuple[Floats, Arrays]:
    to_qkv, merge, merge_bias, gain_1, bias_1, into, into_bias, out_of, out_of_bias, gain_2, bias_2 = parameters
    offsets, heads, d_k, rate, counters = settings
    qkv = x @ to_qkv.T
    attended = attend(qkv, offsets, heads, d_k, rate, counters[0])
    update = dropout(linear(attended, merge, merge_bias), rate, counters[1])
    middle, standard_1, inverse_1 = add_and_norm(x, update, gain_1, bias_1)
    inner, slope = gelu(linear(middle, into, into_bias))
    inner = dropout(inner, rate, counters[2])
    update = dropout(linear(inner, out_of, out_of_bias), rate, counters[3])
    y, standard_2, inverse_2 = add_and_norm(middle, update, gain_2, bias_2)
    return y, (x, qkv, attended, middle, inner, slope, standard_1, standard_2, inverse_1, inverse_2)


@kernel((MATRIX, SAVED, PARAMETERS, SETTINGS))
def _backward(grad: Floats, saved: Arrays, parameters: Arrays, settings: Settings) -> tuple[Arrays, ...]:
    """The gradients of the input and of each parameter, in pairs."""
    x, qkv, attended, middle, inner, slope, standard_1, standard_2, inverse_1, inverse_2 = saved
    to_qkv, merge, _, gain_1, _, into, _, out_of, _, gain_2, _ = parameters
    offsets, heads, d_k, rate, counters = settings
    norm_2 = norm_backward(grad, standard_2, inverse_2, gain_2)
    out_of_inner = linear_backward(dropout(norm_2[0], rate, counters[3]), inner, out_of)
    into_inner = linear_backward(dropout(out_of_inner[0], rate, counters[2]) * slope, middle, into)
    add_to(into_inner[0], norm_2[0])
    norm_1 = norm_backward(into_inner[0], standard_1, inverse_1, gain_1)
    merge_heads = linear_backward(dropout(norm_1[0], rate, counters[1]), attended, merge)
    grad_qkv = attend_backward(merge_heads[0], qkv, offsets, heads, d_k, rate, counters[0])
    add_to(norm_1[0], grad_qkv @ to_qkv)
    return (norm_1[0], grad_qkv.T @ x), merge_heads[1:], norm_1[1:], into_inner[1:], out_of_inner[1:], norm_2[1:]


class CompiledBlock(torch.autograd.Function):
    """`Block.forward` for float32 on the CPU. `parameters` are the block's, in the order of its layers."""

    @staticmethod
    def forward(ctx: Any, offsets: Indices, heads: int, d_k: int, rate: float, x: Tensor, *parameters: Tensor) -> Tensor:
        # Drawn from torch's generator, so that its seed decides the masks.
        counters = torch.randint(2**32, (4,)) if rate else torch.zeros(4, dtype=torch.int64)
        ctx.arguments = tuple(map(as_array, parameters)), (offsets, heads, d_k, rate, counters.numpy())
        y, ctx.saved = _forward(as_array(x), *ctx.arguments)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pairs = _backward(as_array(grad), ctx.saved, *ctx.arguments)
        return None, None, None, None, *[torch.from_numpy(gradient) for pair in pairs for gradient in pair]
