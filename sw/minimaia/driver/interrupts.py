"""Ctrl-C between two steps of the device, not in the middle of one."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_HOLD = 0.5
"""Seconds."""
_held_since: list[float] = []


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. A second one gets through at once."""
    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return

    def defer(*_: object) -> None:
        _held_since.append(time.monotonic())
        signal.signal(signal.SIGINT, signal.default_int_handler)

    try:
        signal.signal(signal.SIGINT, defer)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pending = bool(_held_since)
        _held_since.clear()
    if pending:
        raise KeyboardInterrupt


def raise_overdue_interrupt() -> None:
    """For a step that may take seconds and can be taken up again, such as a wait for a dead line."""
    ours = threading.current_thread() is threading.main_thread()
    if ours and _held_since and time.monotonic() - _held_since[0] > _LONGEST_HOLD:
        raise KeyboardInterrupt
