"""A GRU's recurrence over packed sequences, in one call each way. Step t holds `sizes[t]` rows, the longest first."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from streamkit.arrays import Floats32, Indices
from tcmbn_lightning.nn.kernels.compiled import ONE, Arrays, as_array, f32, kernel
from tcmbn_lightning.nn.kernels.layers import exp_nonpositive

RESET, UPDATE, NEW, RECALLED = range(4)
TWO = f32(2)


@kernel()
def _sigmoid(x: f32) -> f32:
    tail = exp_nonpositive(-abs(x))
    return (ONE if x > 0 else tail) / (ONE + tail)


@kernel()
def _forward(inputs: Floats32, sizes: Indices, weight: Floats32, bias: Floats32) -> Arrays:
    """The states, the states before them, and the gates [rows, 4, width]. `weight` is [width, 3 × width]."""
    width, start = len(weight), 0
    states, before = np.empty((len(inputs), width), f32), np.zeros((len(inputs), width), f32)
    gates = np.empty((len(inputs), 4, width), f32)
    for step, size in enumerate(sizes):
        recalled = before[start : start + size] @ weight
        for n in range(size):
            row, own = start + n, gates[start + n].reshape(-1)
            for i in range(2 * width):
                own[i] = _sigmoid(inputs[row, i] + recalled[n, i] + bias[i])
            for i in range(width):
                gates[row, RECALLED, i] = recalled[n, 2 * width + i] + bias[2 * width + i]
            for i in range(width):
                drive = inputs[row, 2 * width + i] + gates[row, RESET, i] * gates[row, RECALLED, i]
                gates[row, NEW, i] = TWO * _sigmoid(TWO * drive) - ONE
            for i in range(width):
                states[row, i] = gates[row, NEW, i] + gates[row, UPDATE, i] * (before[row, i] - gates[row, NEW, i])
            if step + 1 < len(sizes) and n < sizes[step + 1]:
                for i in range(width):
                    before[row + size, i] = states[row, i]
        start += size
    return states, before, gates


@kernel()
def _backward(grad: Floats32, sizes: Indices, weight: Floats32, before: Floats32, gates: Floats32) -> Arrays:
    """The gradients of the inputs and of the recalled terms. `weight` is [3 × width, width]."""
    width, start = grad.shape[1], len(grad)
    to_inputs, to_recalled = np.empty((len(grad), 3, width), f32), np.empty((len(grad), 3, width), f32)
    carried = np.zeros((sizes[0], width), f32)
    for size in sizes[::-1]:
        start -= size
        for n in range(size):
            row = start + n
            for i in range(width):
                carried[n, i] += grad[row, i]
            for i in range(width):
                update, new = gates[row, UPDATE, i], gates[row, NEW, i]
                to_inputs[row, NEW, i] = carried[n, i] * (ONE - update) * (ONE - new * new)
                to_inputs[row, UPDATE, i] = carried[n, i] * (before[row, i] - new) * update * (ONE - update)
            for i in range(width):
                through = to_inputs[row, NEW, i] * gates[row, RESET, i]
                to_recalled[row, NEW, i] = through
                to_inputs[row, RESET, i] = through * gates[row, RECALLED, i] * (ONE - gates[row, RESET, i])
            for gate in (RESET, UPDATE):
                for i in range(width):
                    to_recalled[row, gate, i] = to_inputs[row, gate, i]
        passed = to_recalled[start : start + size].reshape(size, -1) @ weight
        for n in range(size):
            for i in range(width):
                carried[n, i] = carried[n, i] * gates[start + n, UPDATE, i] + passed[n, i]
    return to_inputs.reshape(len(grad), -1), to_recalled.reshape(len(grad), -1)


class CompiledRecurrence(torch.autograd.Function):
    """From the inputs' projections [rows, 3 × width] and `nn.GRU`'s hidden weights, to the states [rows, width]."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, sizes: Indices, weight: Tensor, bias: Tensor) -> Tensor:
        states, before, gates = _forward(as_array(inputs), sizes, as_array(weight.T), as_array(bias))
        ctx.kept = sizes, as_array(weight), before, gates
        return torch.from_numpy(states)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        to_inputs, to_recalled = map(torch.from_numpy, _backward(as_array(grad), *ctx.kept))
        return to_inputs, None, to_recalled.T @ torch.from_numpy(ctx.kept[2]), to_recalled.sum(0)
