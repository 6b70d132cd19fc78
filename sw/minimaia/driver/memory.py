"""Device memory, which returns to the pool when the last reference to it goes."""

import gc
from weakref import WeakSet

from minimaia_hw.spec.errors import DeviceError, OutOfMemoryError

from ..base.allocator import Allocator
from ..base.cutting import round_up
from .queue import Queue

ALIGNMENT = 64
"""The widest memory word, and the size of a command."""


class Storage:
    """One allocation, shared by a tensor and its views."""

    def __init__(self, address: int, size: int, dropped: list[tuple[int, int]]) -> None:
        self.address, self.size, self._dropped = address, size, dropped
        self.used = size
        """The bytes that were asked for. The rest hold whatever was there before."""
        self.defined = False
        """Whether the host or a finished command has given it contents."""
        self.lost = False
        self.writers: dict[Queue, int] = {}
        """How many commands each queue must complete before the contents are final."""

    def __del__(self) -> None:
        # The collector can run inside the allocator, so leave the bookkeeping for later.
        self._dropped.append((self.address, self.size))

    def check(self) -> None:
        if self.lost:
            raise DeviceError("this tensor was never computed: its work was lost in a fault or a reset")


class Memory:
    def __init__(self, size: int, advice: str = "Drop tensors, or raise memory.mib") -> None:
        self.size, self._advice = size, advice
        self._space = Allocator(size)
        self._dropped: list[tuple[int, int]] = []
        self._awaited: WeakSet[Storage] = WeakSet()

    def allocate(self, size: int, *, high: bool = False) -> Storage:
        """The space may still be in use by queued work: whoever writes it first must wait for that."""
        used, size = size, round_up(max(size, 1), ALIGNMENT)
        storage = self.try_to_allocate(size, high=high)
        if storage is None:
            gc.collect()
            storage = self.try_to_allocate(size, high=high)
        if storage is None:
            raise OutOfMemoryError(
                f"{size:,} bytes do not fit device memory: of its {self.size:,}, the largest free range is "
                f"{self._space.largest:,}. {self._advice}"
            )
        storage.used = used
        return storage

    def try_to_allocate(self, size: int, *, high: bool) -> Storage | None:
        size = round_up(max(size, 1), ALIGNMENT)
        self._reclaim()
        address = self._space.allocate(size, high=high)
        return None if address is None else Storage(address, size, self._dropped)

    def in_use(self) -> list[range]:
        self._reclaim()
        edges = [0, *(edge for gap in self._space.gaps for edge in gap), self.size]
        return list(map(range, edges[::2], edges[1::2]))

    def _reclaim(self) -> None:
        while self._dropped:
            self._space.free(*self._dropped.pop())

    def expect(self, storage: Storage, queue: Queue) -> None:
        """Note that the commands issued to `queue` so far include a write of `storage`."""
        storage.writers[queue] = queue.issued
        self._awaited.add(storage)

    def settle(self, *, torn: bool) -> None:
        """Queued work has ended or been given up: mark the results that it did not finish.

        Unless a command was `torn` off part of the way, earlier contents are still whole and stay readable.
        """
        for storage in list(self._awaited):
            if all(queue.completed >= count for queue, count in storage.writers.items()):
                storage.defined, storage.lost = True, False
            elif torn or not storage.defined:
                storage.lost = True
            storage.writers.clear()
        self._awaited.clear()

    def distrust(self) -> None:
        """Mark every awaited result as lost, finished or not."""
        for storage in list(self._awaited):
            storage.lost = True
            storage.writers.clear()
        self._awaited.clear()
