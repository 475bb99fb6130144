"""Dropout's draws. Threads that train side by side each have a generator, so that their order does not matter."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_own = threading.local()


@contextmanager
def seeded_thread(seed: int) -> Iterator[None]:
    _own.generator = torch.Generator().manual_seed(seed)
    try:
        yield
    finally:
        del _own.generator


def uniform_like(x: Tensor) -> Tensor:
    return torch.empty_like(x).uniform_(generator=getattr(_own, "generator", None))
