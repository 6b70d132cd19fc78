"""The part of a chip's L2 through which data passes: to and from other chips, and weights on their way in."""

from typing import NamedTuple
from weakref import WeakSet

from minimaia_hw.spec.formats import Format

from ...base.cutting import round_up
from ...base.spaces import L2, MemoryKind
from ...base.view import Shape, View
from ...driver.memory import ALIGNMENT, Memory
from ...scheduler.linker import Span


class Inbox:
    """The semaphore that counts one other chip's signals, which arrive in the order that they were sent."""

    def __init__(self, semaphore: int) -> None:
        self.semaphore, self.count = semaphore, 0
        self.seen: dict[int, int] = {}
        """By queue, the count that it has waited for."""
        self.grants: list[tuple[int, int]] = []
        """Counts, each with the position up to which that signal proves the other chip's ring to be free."""
        self.is_open = True
        """Once it is closed, all its signals have arrived."""


Arrival = tuple[Inbox, int]


class Area:
    """It is in use while anything refers to it."""

    def __init__(self, chip: int, position: int, address: int, size: int) -> None:
        self.chip, self.position, self.address, self.size = chip, position, address, size
        self.arrivals: list[tuple[int, int, Arrival]] = []
        """The offsets between which other chips write, each with the signal that follows the data."""

    def part(self, offset: int, size: int) -> "Part":
        return Part(self, offset, size)


class Part(NamedTuple):
    area: Area
    offset: int
    size: int

    @property
    def address(self) -> int:
        return self.area.address + self.offset

    @property
    def span(self) -> Span:
        return MemoryKind.L2, self.address, self.address + self.size

    @property
    def arrivals(self) -> list[Arrival]:
        end = self.offset + self.size
        return [arrival for low, high, arrival in self.area.arrivals if low < end and self.offset < high]

    def view(self, shape: Shape, format: Format) -> View:
        return View.dense(self.address, shape, format, L2)


class Ring:
    """Areas are taken in turn, so each reuses the bytes that have rested longest. Positions never wrap."""

    def __init__(self, chip: int, l2: Memory, size: int) -> None:
        self._chip, self.storage = chip, l2.allocate(size, high=True)
        self.size, self.position = self.storage.size, 0
        self.live: WeakSet[Area] = WeakSet()

    @property
    def oldest(self) -> int:
        """The position of the first area in use."""
        return min((area.position for area in self.live), default=self.position)

    def take(self, size: int) -> Area:
        size = round_up(size, ALIGNMENT)
        start = self.position if self.position % self.size + size <= self.size else self._next_lap()
        assert not self.live or start + size <= self.oldest + self.size, "the ring has overrun an area in use"
        self.position = start + size
        self.live.add(area := Area(self._chip, start, self.storage.address + start % self.size, size))
        return area

    def spans(self, start: int, stop: int) -> list[Span]:
        """The addresses of some positions."""
        base, low = self.storage.address, start % self.size
        high = low + stop - start
        edges = (low, min(high, self.size)), (0, high - self.size)
        return [(MemoryKind.L2, base + a, base + b) for a, b in edges if a < b]

    def _next_lap(self) -> int:
        return round_up(self.position, self.size)
