"""Work that the processes of a trainer share outside its loops."""

from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed


def join_processes(trainer: Any) -> None:
    """Start the others, unless a launcher such as torchrun has, and meet them."""
    if launcher := trainer.strategy.launcher:
        launcher.launch(lambda: None, trainer=trainer)
    trainer.strategy.setup_environment()


def in_turns[Part](trainer: Any, parts: Callable[[slice], Iterator[Part]]) -> Iterator[Part]:
    """Each process makes every so-manyth part, and the first gets them all in order. The others get none."""
    own = parts(slice(trainer.global_rank, None, trainer.world_size))
    if trainer.world_size == 1:
        yield from own
        return
    while True:
        found: list[Any] = [None] * trainer.world_size
        part = next(own, None)
        torch.distributed.gather_object(part, found if trainer.is_global_zero else None)
        if trainer.strategy.broadcast(part is None):
            return
        yield from (one for one in found if one is not None)
