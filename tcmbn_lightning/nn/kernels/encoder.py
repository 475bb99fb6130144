"""The transformer, as one call a block each way.

At the paper's sizes its layers take a few microseconds each, far less than it costs torch to dispatch them.
"""

from itertools import chain
from typing import Any

import numpy as np
import torch
from numba import float64, int64, types
from torch import Tensor
from torch.autograd.function import once_differentiable

from streamkit.arrays import Floats32, Indices
from tcmbn_lightning.nn.kernels.attention import attend, attend_backward
from tcmbn_lightning.nn.kernels.compiled import MATRIX, VECTOR, Arrays, as_array, kernel
from tcmbn_lightning.nn.kernels.layers import (
    add_and_norm,
    add_to,
    dropout,
    gelu,
    linear,
    linear_backward,
    norm_backward,
)

# Offsets, heads, d_k, the dropout rate, and a counter for each of the four dropout masks.
Attention = tuple[Indices, int, int, float, Indices]
SETTINGS = types.Tuple((int64[::1], int64, int64, float64, int64[::1]))
LINEAR, NORM = (MATRIX, VECTOR), (VECTOR, VECTOR)
PARAMETERS = types.Tuple((MATRIX, *LINEAR, *NORM, *LINEAR, *LINEAR, *NORM))
SAVED = types.Tuple((*[MATRIX] * 8, VECTOR, VECTOR, VECTOR))


@kernel((MATRIX, PARAMETERS, SETTINGS))
def _block(x: Floats32, parameters: Arrays, settings: Attention) -> tuple[Floats32, Arrays]:
    to_qkv, merge, merge_bias, gain_1, bias_1, into, into_bias, out_of, out_of_bias, gain_2, bias_2 = parameters
    offsets, heads, d_k, rate, counters = settings
    qkv = x @ to_qkv.T
    attended, kept = attend(qkv, offsets, heads, d_k, rate, counters[0])
    update = dropout(linear(attended, merge, merge_bias), rate, counters[1])
    middle, standard_1, inverse_1 = add_and_norm(x, update, gain_1, bias_1)
    inner, slope = gelu(linear(middle, into, into_bias))
    inner = dropout(inner, rate, counters[2])
    update = dropout(linear(inner, out_of, out_of_bias), rate, counters[3])
    y, standard_2, inverse_2 = add_and_norm(middle, update, gain_2, bias_2)
    return y, (x, qkv, attended, middle, inner, slope, standard_1, standard_2, inverse_1, inverse_2, kept)


@kernel((MATRIX, SAVED, PARAMETERS, SETTINGS))
def _block_backward(grad: Floats32, saved: Arrays, parameters: Arrays, settings: Attention) -> tuple[Arrays, ...]:
    """The gradients of the input and of each parameter, in pairs."""
    x, qkv, attended, middle, inner, slope, standard_1, standard_2, inverse_1, inverse_2, kept = saved
    to_qkv, merge, _, gain_1, _, into, _, out_of, _, gain_2, _ = parameters
    offsets, heads, d_k, rate, counters = settings
    norm_2 = norm_backward(grad, standard_2, inverse_2, gain_2)
    out_of_inner = linear_backward(dropout(norm_2[0], rate, counters[3]), inner, out_of)
    into_inner = linear_backward(dropout(out_of_inner[0], rate, counters[2]) * slope, middle, into)
    add_to(into_inner[0], norm_2[0])
    norm_1 = norm_backward(into_inner[0], standard_1, inverse_1, gain_1)
    merge_heads = linear_backward(dropout(norm_1[0], rate, counters[1]), attended, merge)
    grad_qkv = attend_backward(merge_heads[0], qkv, kept, offsets, heads, d_k, rate, counters[0])
    add_to(norm_1[0], grad_qkv @ to_qkv)
    return (norm_1[0], grad_qkv.T @ x), merge_heads[1:], norm_1[1:], into_inner[1:], out_of_inner[1:], norm_2[1:]


class CompiledEncoder(torch.autograd.Function):
    """`TransformerEncoder.forward` for float32 on the CPU. The parameters are its own, in the order of its layers."""

    @staticmethod
    def forward(
        ctx: Any,
        encoded_times: Tensor,
        labels: Tensor,
        offsets: Indices,
        attention: tuple[int, int, float],
        embedding: Tensor,
        *of_blocks: Tensor,
    ) -> Tensor:
        arrays, size = tuple(map(as_array, of_blocks)), len(PARAMETERS)
        ctx.labels, ctx.blocks = as_array(labels), []
        x = ctx.labels @ as_array(embedding).T
        for first in range(0, len(arrays), size):
            # Drawn from torch's generator, so that its seed decides the masks.
            counters = torch.randint(2**32, (4,)).numpy() if attention[-1] else np.zeros(4, np.int64)
            arguments = arrays[first : first + size], (offsets, *attention, counters)
            x, saved = _block(x + encoded_times.numpy(), *arguments)
            ctx.blocks.append((saved, *arguments))
        return torch.from_numpy(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad = as_array(grad_output)
        of_blocks: list[Floats32] = []
        for arguments in reversed(ctx.blocks):
            grad, *gradients = chain(*_block_backward(grad, *arguments))
            of_blocks[:0] = gradients
        return None, None, None, None, *map(torch.from_numpy, (grad.T @ ctx.labels, *of_blocks))
