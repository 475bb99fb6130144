"""Work shared among the cores, with results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice

import torch


def in_threads[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """As `map`, and so many items ahead of its reader."""
    if threads < 2:
        yield from map(work, items)
        return
    pool, rest = _pool(threads, os.getpid()), iter(items)
    running: deque[Future[Result]] = deque(pool.submit(work, item) for item in islice(rest, threads))
    while running:
        running.extend(pool.submit(work, item) for item in islice(rest, 1))
        yield running.popleft().result()


@contextmanager
def one_thread() -> Iterator[None]:
    """For operations of microseconds, which threads only stall."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process needs its own."""
    return ThreadPoolExecutor(threads, initializer=torch.set_flush_denormal, initargs=(True,))
