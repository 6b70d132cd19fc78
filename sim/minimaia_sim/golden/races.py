"""The race detector: compares each access with those that are not known to precede it."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from minimaia_hw.spec.commands import AnyEngine
from minimaia_hw.spec.errors import RaceError

from .ordering import Ordering
from .queues import CommandQueue
from .spaces import Space, Sram

CommandId = tuple[int, AnyEngine, int]
"""The tile, the engine, and the command's number in its queue, from 0 at a reset and never wrapped."""


class Race(RaceError):  # noqa: N818
    """`second` touches the byte at `address` in `space` with no order after `first`, if there is one."""

    chip = 0
    """Of a pod."""

    def __init__(
        self, first: CommandId | None, second: CommandId, space: str, address: int, what: str
    ) -> None:
        super().__init__(first, second, space, address, what)
        self.first = first
        self.second = second
        self.space = space
        self.address = address
        self.what = what

    def __str__(self) -> str:
        commands = filter(None, (self.first, self.second))
        names = (f"tile {tile} {engine.name.lower()}, command {number}" for tile, engine, number in commands)
        return f"{self.what}, at {self.space} address {self.address:#x}: {' and '.join(names)}"


class _Access:
    def __init__(self, number: int, starts: np.ndarray, size: int) -> None:
        self.number = number
        self.starts = starts
        self.size = size
        self.low = int(starts.min())
        self.high = int(starts.max()) + size

    @cached_property
    def ascending(self) -> np.ndarray:
        return np.sort(self.starts)

    def common_byte(self, other: "_Access") -> int | None:
        # Only the last of my rows to start before one of theirs ends can reach it, as mine are of one size.
        before = np.searchsorted(self.ascending, other.starts + other.size)
        mine = self.ascending[before - 1]
        hit = (before > 0) & (mine + self.size > other.starts)
        return int(np.maximum(mine, other.starts)[hit].min()) if hit.any() else None


class RaceDetector:
    def __init__(self, queues: Sequence[CommandQueue]) -> None:
        self.ordering = Ordering(queues)
        self._logs: defaultdict[Space, defaultdict[tuple[CommandQueue, bool], deque[_Access]]]
        self._logs = defaultdict(lambda: defaultdict(deque))

    def access(self, queue: CommandQueue, space: Space, starts: np.ndarray, size: int, writing: bool) -> None:
        """Raise `Race` if the running command of `queue` may not touch these rows."""
        access = _Access(queue.completed, starts, size)
        clock = self.ordering.clocks[queue.index]
        second = (queue.tile_number, queue.engine, access.number)
        for (other, wrote), log in self._logs[space].items():
            # One queue keeps its own order, except that an overlapping command reads early.
            if not ((wrote and not writing) if other is queue else (wrote or writing)):
                continue
            for earlier in reversed(log):
                if earlier.number < clock[other.index]:
                    break
                if earlier.high <= access.low or access.high <= earlier.low:
                    continue
                first = (other.tile_number, other.engine, earlier.number)
                if first != second and (address := earlier.common_byte(access)) is not None:
                    raise Race(first, second, space.name, address, _describe(other is queue, wrote, writing))

        self._logs[space][queue, writing].append(access)
        unwritten = space.first_unwritten(starts, size) if isinstance(space, Sram) and not writing else None
        if unwritten is not None:
            raise Race(None, second, space.name, unwritten, "a read of bytes that nothing wrote")

    def prune(self) -> None:
        """Forget the accesses that precede everything yet to run."""
        settled = self.ordering.settled()
        for logs in self._logs.values():
            for (queue, _), log in logs.items():
                while log and log[0].number < settled[queue.index]:
                    log.popleft()


def _describe(same_queue: bool, wrote: bool, writing: bool) -> str:
    if same_queue:
        return "an overlapping command reads what an earlier one may still be writing"
    if wrote and writing:
        return "two writes in no fixed order"
    return "a write and a read in no fixed order" if wrote else "a read and a write in no fixed order"
