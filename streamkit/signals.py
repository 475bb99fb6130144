"""Answering a signal for a while."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM
_terminated = threading.Event()


@contextmanager
def on_signal(number: int, answer: Callable[[], object]) -> Iterator[bool]:
    """Unless the signal has an answer already. Yields whether this one is given."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(number) != signal.SIG_DFL:
        yield False
        return
    signal.signal(number, lambda *_: answer())
    try:
        yield True
    finally:
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Python's default would leave temporary files and child processes, and Lightning's would exit with status 0."""
    with on_signal(signal.SIGTERM, _exit) as is_outermost:
        try:
            yield
        finally:
            # Compiled code that the exit passes through can turn it into another error.
            if _terminated.is_set():
                if is_outermost:
                    _terminated.clear()
                sys.exit(TERMINATED)


def _exit() -> None:
    _terminated.set()
    sys.exit(TERMINATED)
