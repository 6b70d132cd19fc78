"""Allocators of address ranges: device memory, SRAM, accumulator rows."""

from bisect import bisect
from collections import deque


class Allocator:
    """First fit over [0, `size`)."""

    def __init__(self, size: int) -> None:
        self.gaps = [(0, size)]

    def allocate(self, size: int, *, high: bool = False) -> int | None:
        """The lowest address at which `size` fits, or the highest; `None` if it fits nowhere."""
        gaps = self.gaps
        for index in reversed(range(len(gaps))) if high else range(len(gaps)):
            start, end = gaps[index]
            if end - start == size:
                del gaps[index]
                return start
            if end - start > size:
                gaps[index] = (start, end - size) if high else (start + size, end)
                return end - size if high else start
        return None

    def free(self, address: int, size: int) -> None:
        gaps, start, end = self.gaps, address, address + size
        first = last = bisect(gaps, (start, end))
        if first and gaps[first - 1][1] == start:
            first -= 1
            start = gaps[first][0]
        if last < len(gaps) and gaps[last][0] == end:
            end = gaps[last][1]
            last += 1
        gaps[first:last] = [(start, end)]

    @property
    def largest(self) -> int:
        return max((end - start for start, end in self.gaps), default=0)


class Recycler:
    """Hands out the space that has been free the longest.

    A buffer is released when its last command is queued, long before that command runs. Reusing the
    oldest space first lets its next writer run as far ahead as the size of the whole allows.
    """

    def __init__(self, size: int) -> None:
        self._space = Allocator(size)
        self._released: deque[tuple[int, int]] = deque()
        self._live: dict[int, int] = {}

    def allocate(self, size: int) -> int | None:
        while (address := self._space.allocate(size)) is None:
            if not self._released:
                return None
            self._space.free(*self._released.popleft())
        self._live[address] = size
        return address

    def mirror(self, other: "Recycler") -> None:
        """From now on, hand out what `other` would."""
        self._space.gaps = other._space.gaps.copy()
        self._released, self._live = other._released.copy(), other._live.copy()

    def release(self, address: int) -> None:
        self._released.append((address, self._live.pop(address)))
