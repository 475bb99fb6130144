"""The mixture head and its loss as one call, a cache-sized block of events at a time.

The K × M logits of an event are the bulk of a step. Each block of them is computed, scored and turned into its own
gradient before the next, so they are never all in memory. Within a block, events are the last axis.
"""

from typing import Any

import numpy as np
import torch
from numba import float64, types
from torch import Tensor
from torch.autograd.function import once_differentiable

from streamkit.arrays import Floats32
from tcmbn_lightning.nn.kernels.compiled import MATRIX, ONE, VECTOR, ZERO, Arrays, as_array, f32, kernel, whole_vectors
from tcmbn_lightning.nn.kernels.layers import add_to, exp_nonpositive
from tcmbn_lightning.nn.kernels.mixture import differentiate, mixture_mean, score
from tcmbn_lightning.nn.knowledge import GroupKnowledge

BLOCK_LOGITS = 2**20
PARAMETERS = types.Tuple((MATRIX, VECTOR) * 3)


@kernel()
def _block_size(logits_an_event: int) -> int:
    return max(32, BLOCK_LOGITS // logits_an_event // 32 * 32)


@kernel()
def _to_columns(rows: Floats32) -> Floats32:
    """The transpose, with zero columns added up to whole vectors."""
    columns = np.zeros((rows.shape[1], whole_vectors(len(rows))), f32)
    for n in range(len(rows)):
        for c in range(rows.shape[1]):
            columns[c, n] = rows[n, c]
    return columns


@kernel()
def _to_rows(columns: Floats32, rows: Floats32) -> None:
    for n in range(len(rows)):
        for c in range(rows.shape[1]):
            rows[n, c] = columns[c, n]


@kernel()
def _layers(x: Floats32, parameters: Arrays) -> Arrays:
    """Eq. 7 for both networks: their hidden units, π's logits [K, events], and μ's without bias [K, M, events]."""
    first, first_bias, to_weights, weights_bias, to_means, _ = parameters
    hidden = first @ x
    for c in range(len(hidden)):
        for n in range(hidden.shape[1]):
            value = hidden[c, n] + first_bias[c]
            elu = exp_nonpositive(-abs(value)) - ONE
            hidden[c, n] = elu if value < 0 else value
    weights = to_weights @ hidden[: len(x)]
    for k in range(len(weights)):
        for n in range(weights.shape[1]):
            weights[k, n] += weights_bias[k]
    return hidden, weights, (to_means @ hidden[len(x) :]).reshape(len(weights), -1, x.shape[1])


@kernel()
def _linear_backward(
    grad: Floats32, x: Floats32, weight: Floats32, grad_weight: Floats32, grad_bias: Floats32
) -> Floats32:
    add_to(grad_weight, grad @ x.T)
    for c in range(len(grad)):
        total = ZERO
        for n in range(grad.shape[1]):
            total += grad[c, n]
        grad_bias[c] += total
    return weight.T @ grad


@kernel()
def _layers_backward(
    grad_weights: Floats32,
    grad_logits: Floats32,
    x: Floats32,
    hidden: Floats32,
    parameters: Arrays,
    grads: Arrays,
    is_first: bool,
) -> Floats32:
    """Add to `grads`, and return the gradient of `x`."""
    first, _, to_weights, _, to_means, _ = parameters
    width = len(x)
    grad_hidden = np.zeros_like(hidden)
    add_to(grad_hidden, _linear_backward(grad_weights, hidden[:width], to_weights, grads[2], grads[3]))
    by_logit = grad_logits.reshape(-1, x.shape[1])
    if is_first:
        np.dot(by_logit, hidden[width:].T, grads[4])
    else:
        add_to(grads[4], by_logit @ hidden[width:].T)
    add_to(grad_hidden[width:], to_means.T @ by_logit)
    for c in range(len(hidden)):
        for n in range(hidden.shape[1]):
            grad_hidden[c, n] *= hidden[c, n] + ONE if hidden[c, n] < 0 else ONE
    return _linear_backward(grad_hidden, x, first, grads[0], grads[1])


@kernel((MATRIX, MATRIX, PARAMETERS))
def _evaluate(history: Floats32, targets: Floats32, parameters: Arrays) -> tuple[Floats32, Floats32]:
    log_prob, mean = np.zeros(len(targets), f32), np.empty_like(targets)
    size = _block_size(len(parameters[5]))
    for start in range(0, len(history), size):
        stop = min(start + size, len(history))
        _, weights, logits = _layers(_to_columns(history[start:stop]), parameters)
        block_log_prob, _ = score(logits, parameters[5], weights, _to_columns(targets[start:stop]))
        add_to(log_prob[start:stop], block_log_prob[: stop - start])
        _to_rows(mixture_mean(logits, weights), mean[start:stop])
    return log_prob, mean


@kernel((MATRIX, MATRIX, PARAMETERS, types.Tuple((MATRIX, VECTOR, float64)), MATRIX, PARAMETERS))
def _loss(
    history: Floats32,
    targets: Floats32,
    parameters: Arrays,
    knowledge: tuple[Floats32, Floats32, float],
    grad_history: Floats32,
    grads: Arrays,
) -> float:
    loss, size = 0.0, _block_size(len(parameters[5]))
    for start in range(0, len(history), size):
        stop = min(start + size, len(history))
        x, y = _to_columns(history[start:stop]), _to_columns(targets[start:stop])
        hidden, weights, logits = _layers(x, parameters)
        loss += differentiate(logits, parameters[5], weights, y, stop - start, knowledge, grads[5])
        _to_rows(_layers_backward(weights, logits, x, hidden, parameters, grads, not start), grad_history[start:stop])
    return loss


def log_prob_and_mean(history: Tensor, targets: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
    """`Head.score` for float32 on the CPU, without gradients. `parameters` are the head's, in order."""
    log_prob, mean = _evaluate(as_array(history), as_array(targets), tuple(map(as_array, parameters)))
    return torch.from_numpy(log_prob), torch.from_numpy(mean)


class CompiledLoss(torch.autograd.Function):
    """`Head.loss` likewise. It is a sum over events, so the forward pass can take the gradient too."""

    @staticmethod
    def forward(ctx: Any, knowledge: GroupKnowledge, targets: Tensor, history: Tensor, *parameters: Tensor) -> Tensor:
        ctx.gradients = grad_history, *grads = [np.zeros(tensor.shape, f32) for tensor in (history, *parameters)]
        groups = knowledge.members.numpy(), knowledge.q.numpy(), knowledge.weight
        arrays = tuple(map(as_array, parameters))
        loss = _loss(as_array(history), as_array(targets), arrays, groups, grad_history, tuple(grads))
        return history.new_full((), loss)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd may keep and add to what it is given, so the arrays are handed over once.
        gradients, scale = vars(ctx).pop("gradients"), f32(grad.item())
        return None, None, *[torch.from_numpy(part if scale == 1 else part * scale) for part in gradients]
