"""What the driver and the runtime tell a profiler. No call may touch the device's registers."""

from typing import Protocol

from .queue import Entry, Queue


class Observer(Protocol):
    def operation(self, name: str) -> None:
        """The commands from here on belong to a new op or program."""

    def issued(self, queue: Queue, entry: Entry) -> None: ...

    def semaphore_set(self, tile: int, semaphore: int, value: int) -> None:
        """The device is idle."""

    def was_reset(self) -> None:
        """Unfinished commands are gone, and every semaphore is 0."""
