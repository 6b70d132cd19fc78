"""A progress bar that appears only on a terminal, and only when a run is long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DELAY_SECONDS = 1.0


class Progress:
    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._bar: Any = None

    def show(self, completed: int, issued: int) -> None:
        if self._start is None:
            self._start = time.monotonic(), completed
        began, before = self._start
        if self._bar is None:
            if time.monotonic() - began < DELAY_SECONDS or not (sys.stderr and sys.stderr.isatty()):
                return
            from tqdm import tqdm

            done, total = completed - before, issued - before
            self._bar = tqdm(
                desc="running", unit=" commands", initial=done, total=total, leave=False, miniters=0
            )
        self._bar.total = issued - before
        self._bar.update(completed - before - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._start = self._bar = None


@contextmanager
def busy(title: str) -> Iterator[None]:
    """Show the time that the block has taken, for work that cannot tell how far along it is."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    done = threading.Event()

    def tick() -> None:
        if done.wait(DELAY_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(desc=title, bar_format="{desc}: {elapsed}", leave=False) as bar:
            while not done.wait(0.2):
                bar.refresh()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
