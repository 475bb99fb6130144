"""A step's gradient, found a shard at a time on all the cores. Their number does not change the result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from streamkit.threads import in_threads
from tcmbn_lightning.features.batch import Batch, Shards
from tcmbn_lightning.nn.noise import seeded_thread


def sharded_loss(loss_of: Callable[[Batch], Tensor], parameters: list[Tensor], shards: Shards) -> Tensor:
    """The sum of the shards' losses. Its `backward` only hands over their gradients."""

    def learn(number: int) -> tuple[Tensor, ...]:
        with seeded_thread(shards.seed + number):
            loss = loss_of(shards.parts[number]())
        return loss.detach(), *torch.autograd.grad(loss, parameters, materialize_grads=True)

    # torch makes a weight's gradient node on first use, holding a lock while it waits for the GIL. A thread with the
    # GIL that wants that lock would stop both for good, so these views make the nodes first, and hold them.
    _views = [own.view_as(own) for own in parameters]
    results = in_threads(learn, range(len(shards.parts)), shards.threads)
    sums = [own.clone() for own in next(results)]
    for result in results:
        for total, own in zip(sums, result, strict=True):
            total += own
    return _Known.apply(sums, *parameters)


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sums: list[Tensor], *parameters: Tensor) -> Tensor:
        loss, *context.gradients = sums
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> Any:
        return None, *(own * scale for own in context.gradients)
