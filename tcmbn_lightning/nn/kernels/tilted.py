"""Sums over a mixture whose logits are a_m + b_km. As e^a e^b, its K × M cells need no exponential of their own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from streamkit.arrays import Floats, Floats32
from streamkit.compiling import REORDERED, jit
from tcmbn_lightning.nn.kernels.compiled import MATRIX, ONE, ZERO, as_array, f32

# With |a| and |b| within this, a factor is below e^40, and eight more cannot take a product of 1e150 past float64.
LARGEST_LOGIT, FACTORS_A_CHECK, LARGE_PRODUCT = 20, 8, 1e150


@jit((MATRIX, MATRIX), **REORDERED)
def _partitions(odds: Floats32, factors: Floats32) -> tuple[Floats, Floats32]:
    """[events, M] and [M, K] → Π_m (1 + odds × factors), [events, K], as a number and the logarithm of a multiplier."""
    labels, components = factors.shape
    products, logs = np.empty((len(odds), components)), np.zeros((len(odds), components), f32)
    product = np.ones(components)
    for n in range(len(odds)):
        for m in range(labels):
            own = odds[n, m]
            for k in range(components):
                product[k] *= 1 + np.float64(own * factors[m, k])
            if (m + 1) % FACTORS_A_CHECK == 0 and product.sum() > LARGE_PRODUCT:
                for k in range(components):
                    logs[n, k] += np.log(product[k])
                    product[k] = 1
        for k in range(components):
            products[n, k], product[k] = product[k], 1
    return products, logs


@jit((MATRIX, MATRIX, MATRIX), **REORDERED)
def _weighted_means(odds: Floats32, factors: Floats32, weights: Floats32) -> tuple[Floats32, Floats32]:
    """weights[n, k] × μ[n, k, m], summed over components [events, M], and over events [M, K]."""
    by_event, by_component = np.empty_like(odds), np.zeros_like(factors)
    for n in range(len(odds)):
        for m in range(len(factors)):
            own, total = odds[n, m], ZERO
            for k in range(factors.shape[1]):
                product = own * factors[m, k]
                term = weights[n, k] * (product / (ONE + product))
                total += term
                by_component[m, k] += term
            by_event[n, m] = total
    return by_event, by_component


def mixture_mean(tilts: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    """Without gradients."""
    return torch.from_numpy(_weighted_means(as_array(tilts.exp()), as_array(logits.T.exp()), as_array(weights))[0])


class LogPartitions(torch.autograd.Function):
    """Σ_m softplus(tilts[n, m] + logits[k, m]), [events, K]."""

    @staticmethod
    def forward(ctx: Any, tilts: Tensor, logits: Tensor) -> Tensor:
        ctx.odds = as_array(tilts.exp()), as_array(logits.T.exp())
        products, logs = _partitions(*ctx.odds)
        return torch.from_numpy(np.add(logs, np.log(products, products), logs))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        odds, factors = ctx.odds
        by_event, by_component = _weighted_means(odds, factors, as_array(grad))
        return torch.from_numpy(by_event), torch.from_numpy(by_component).T
