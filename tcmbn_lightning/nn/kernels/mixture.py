"""The mixture's last layer and its loss in one, a cache-sized block of events at a time.

The K × M logits of an event are the bulk of a step. Each block of them is computed, scored and turned into its
own gradient in place, so they are never all in memory. Within a block the events are the last axis of every
array, and every inner loop runs over them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tcmbn_lightning.nn.kernels.compiled import (
    ONE,
    ZERO,
    Floats,
    Indices,
    as_array,
    exp_nonpositive,
    f32,
    kernel,
    softmax_columns,
    whole_vectors,
)
from tcmbn_lightning.nn.knowledge import GroupKnowledge

BLOCK_LOGITS = 2**20
# A product of this many factors in [1/2, 1] cannot underflow, so one logarithm serves them all.
LABELS_PER_LOG = 120
# A component with less than this share of every event in a block gets no gradient: float32 could not hold it.
NEGLIGIBLE = 1e-9


@kernel("f4[:, ::1](f4[:, ::1])")
def _events_last(rows: Floats) -> Floats:
    """The transpose, with zero columns added up to whole vectors."""
    columns = np.zeros((rows.shape[1], whole_vectors(len(rows))), f32)
    for n in range(len(rows)):
        for c in range(rows.shape[1]):
            columns[c, n] = rows[n, c]
    return columns


@kernel()
def _score(logits: Floats, bias: Floats, weights: Floats, y: Floats) -> tuple[Floats, Floats]:
    """log p(y) and p(k | y). In place, `logits` [K, M, events] become μ, and `weights` [K, events] become π."""
    components, labels, events = logits.shape
    posterior = weights.copy()
    tails, product = np.empty(events, f32), np.ones(events, f32)
    for k in range(components):
        for m in range(labels):
            # log p(y_m | k) = y z - max(z, 0) + log sigmoid(|z|)
            offset = bias[k * labels + m]
            for n in range(events):
                tails[n] = exp_nonpositive(-abs(logits[k, m, n] + offset))
            for n in range(events):
                z, larger = logits[k, m, n] + offset, ONE / (ONE + tails[n])
                logits[k, m, n] = larger * (ONE if z > 0 else tails[n])
                posterior[k, n] += z * (y[m, n] - (ONE if z > 0 else ZERO))
                product[n] *= larger
            if (m + 1) % LABELS_PER_LOG == 0 or m + 1 == labels:
                for n in range(events):
                    posterior[k, n] += np.log(product[n])
                    product[n] = ONE
    joint_largest, joint_total = softmax_columns(posterior, ONE)
    prior_largest, prior_total = softmax_columns(weights, ONE)
    return joint_largest - prior_largest + np.log(joint_total / prior_total), posterior


@kernel()
def _mean(means: Floats, weights: Floats) -> Floats:
    components, labels, events = means.shape
    mean = np.zeros((labels, events), f32)
    for k in range(components):
        for m in range(labels):
            for n in range(events):
                mean[m, n] += weights[k, n] * means[k, m, n]
    return mean


@kernel("(f4[:, :, ::1], f4[::1], f4[:, ::1], f4[:, ::1])")
def _evaluate(logits: Floats, bias: Floats, weight_logits: Floats, targets: Floats) -> tuple[Floats, Floats]:
    weights = _events_last(weight_logits)
    log_prob, _ = _score(logits, bias, weights, _events_last(targets))
    return log_prob[: len(targets)], _mean(logits, weights).T[: len(targets)]


@kernel("(f4[:, :, ::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1], f4, f4[::1], f4[:, ::1])")
def _differentiate(
    logits: Floats,
    bias: Floats,
    weight_logits: Floats,
    targets: Floats,
    members: Floats,
    q: Floats,
    knowledge_weight: f32,
    grad_bias: Floats,
    grad_weight_logits: Floats,
) -> tuple[float, Indices]:
    """Eq. 11 for a block, and the components that have a gradient, which replaces the first of `logits` in order."""
    components, labels, padded = logits.shape
    events = len(targets)
    weights, y = _events_last(weight_logits), _events_last(targets)
    log_prob, posterior = _score(logits, bias, weights, y)
    posterior[:, events:] = weights[:, events:] = 0
    loss = -float(log_prob[:events].sum())
    mean = grad_mean = np.zeros((labels, padded), f32)
    if len(q):
        mean = _mean(logits, weights)
        excess = members @ mean
        for group in range(len(q)):
            for n in range(events):
                excess[group, n] -= q[group]
                loss += knowledge_weight * excess[group, n] ** 2
        grad_mean = members.T @ (f32(2) * knowledge_weight * excess)

    live, count = np.empty(components, np.int64), 0
    pull, row = np.empty(padded, f32), np.empty(padded, f32)
    for k in range(components):
        share = ZERO
        for n in range(padded):
            share += posterior[k, n] + knowledge_weight * weights[k, n]
            pull[n] = ONE
        if not share < NEGLIGIBLE:
            for m in range(labels):
                total = ZERO
                for n in range(padded):
                    mu = logits[k, m, n]
                    row[n] = posterior[k, n] * (mu - y[m, n]) + grad_mean[m, n] * weights[k, n] * mu * (ONE - mu)
                    pull[n] += grad_mean[m, n] * (mu - mean[m, n])
                for n in range(padded):
                    logits[count, m, n] = row[n]
                    total += row[n]
                grad_bias[k * labels + m] += total
            live[count] = k
            count += 1
        for n in range(events):
            grad_weight_logits[n, k] = weights[k, n] * pull[n] - posterior[k, n]
    return loss, live[:count]


def _blocks(hidden: Floats, weight: Tensor, components: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each block: its rows, their hidden units [d, events], and their logits without bias [K, M, events]."""
    size = max(32, BLOCK_LOGITS // len(weight) // 32 * 32)
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        columns = torch.from_numpy(_events_last(hidden[rows]))
        yield rows, columns, torch.mm(weight, columns).view(components, -1, columns.shape[1])


@torch.no_grad()
def log_prob_and_mean(
    weight_logits: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """`log_prob(targets)` and `mean` of the mixture whose logits are `linear(hidden, weight, bias)`."""
    log_prob, mean = np.empty(len(targets), f32), np.empty(targets.shape, f32)
    biases, weights, y = as_array(bias), as_array(weight_logits), as_array(targets)
    for rows, _, logits in _blocks(as_array(hidden), weight, weights.shape[1]):
        log_prob[rows], mean[rows] = _evaluate(logits.numpy(), biases, weights[rows], y[rows])
    return torch.from_numpy(log_prob), torch.from_numpy(mean)


class MixtureLoss(torch.autograd.Function):
    """Eq. 11 for the same mixture. It is a sum over events, so the forward pass can take the gradient too."""

    @staticmethod
    def forward(
        ctx: Any,
        weight_logits: Tensor,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        knowledge: GroupKnowledge,
    ) -> Tensor:
        biases, weights, y = as_array(bias), as_array(weight_logits), as_array(targets)
        groups = knowledge.members.numpy(), knowledge.q.numpy(), knowledge.weight
        components, width = weights.shape[1], hidden.shape[1]
        grad_weights, grad_hidden = np.empty_like(weights), np.empty(hidden.shape, f32)
        grad_weight, grad_bias = np.zeros(weight.shape, f32), np.zeros_like(biases)
        loss = 0.0
        for rows, columns, logits in _blocks(as_array(hidden), weight, components):
            block_loss, live = _differentiate(
                logits.numpy(), biases, weights[rows], y[rows], *groups, grad_bias, grad_weights[rows]
            )
            loss += block_loss
            grad_logits = logits[: len(live)].flatten(0, 1)
            if len(live) == components:
                live_weight = weight
                torch.from_numpy(grad_weight).addmm_(grad_logits, columns.T)
            else:
                live_weight = torch.from_numpy(as_array(weight).reshape(components, -1)[live].reshape(-1, width))
                grad_weight.reshape(components, -1)[live] += (grad_logits @ columns.T).numpy().reshape(len(live), -1)
            grad_hidden[rows] = (grad_logits.T @ live_weight).numpy()[: len(y[rows])]
        ctx.gradients = grad_weights, grad_hidden, grad_weight, grad_bias
        return hidden.new_full((), loss)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        scale = grad.item()
        return *(torch.from_numpy(part if scale == 1 else part * f32(scale)) for part in ctx.gradients), None, None
