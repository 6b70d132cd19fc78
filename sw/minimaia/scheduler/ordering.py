"""Gives each command the waits that make the queues behave as one sequence.

Every command adds 1 to its queue's own semaphore, which therefore counts completions. To follow a command
of another queue is to wait until that count reaches it. Commands are issued in the order of the sequence,
so the waits can form no cycle.
"""

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import Engine, Signal, WaitMode

from ..driver.driver import Driver
from ..driver.queue import COUNT_MASK, Entry, queue_index
from ..hazards import Hazards, Mark
from ..lowering.encoding import SYNC, Work, seal, wait_bits
from ..view import View

EPOCH = 1024
"""After so many commands, the host waits for the epoch before. That bounds its own memory, and keeps every
threshold within three epochs of its semaphore, far from where 16 bits wrap."""

_SIGNALS = {engine: (pack(Signal(semaphore=engine, amount=1, wrap=1)),) for engine in Engine}


class Ordering:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.source = ""
        """What errors say of the commands being issued."""
        self.restart()

    def restart(self) -> None:
        """Forget the past. The device must be idle."""
        queues = self.driver.queues
        self._memory = Hazards()
        self._srams = [Hazards() for _ in range(self.driver.config.tiles)]
        self._epoch_start = [queue.issued for queue in queues]
        self._clocks = [list(self._epoch_start) for _ in queues]
        self._in_epoch = 0

    def restore_semaphores(self) -> None:
        for queue in self.driver.queues:
            self.driver.set_semaphore(queue.tile, queue.engine, queue.issued & COUNT_MASK)

    def uses(self, address: int, size: int) -> bool:
        """Whether a command that may be unfinished touches this range of device memory."""
        queues = self.driver.queues
        return any(queues[m.queue].completed < m.count for m in self._memory.users(address, address + size))

    def issue(self, tile: int, work: Work, memory: View | None = None) -> None:
        """Queue `work`. If it is a transfer, `memory` is its far side."""
        if self._in_epoch >= EPOCH:
            self._next_epoch()
        index = queue_index(tile, work.engine)
        queue, sram, mark = self.driver.queues[index], self._srams[tile], Mark(index)

        producers: list[Mark] = []
        for view in work.reads:
            producers += sram.read(*view.span(), mark)
        if memory is not None and work.engine is Engine.DMA_IN:
            producers += self._memory.read(*memory.span(), mark)
        earlier = producers.copy()
        for view in work.writes:
            earlier += sram.write(*view.span(), mark)
        if memory is not None and work.engine is Engine.DMA_OUT:
            earlier += self._memory.write(*memory.span(), mark)

        waits = self._waits(index, earlier)
        clock = self._clocks[index]
        # A queue keeps its own order by itself, except that an overlapping command reads early.
        overlap = not any(other.queue == index and other.count > clock[index] for other in producers)
        before, signals = queue.issued, _SIGNALS[work.engine]
        while len(waits) > 2:
            queue.append(Entry(seal(SYNC, (waits.pop(), waits.pop()), signals, True), self.source))
        if not overlap:
            clock[index] = queue.issued
        for command in work.commands:
            queue.append(Entry(seal(command, waits, signals, overlap), self.source))
            waits, overlap = [], True

        mark.count = queue.issued
        mark.clock = (*clock[:index], mark.count, *clock[index + 1 :])
        self._in_epoch += queue.issued - before

    def _waits(self, index: int, earlier: list[Mark]) -> list[int]:
        """The fewest waits after which queue `index` knows that all of `earlier` is complete."""
        clock = self._clocks[index]
        latest: dict[int, Mark] = {}
        for mark in earlier:
            other = mark.queue
            if other != index and mark.count > (latest[other].count if other in latest else clock[other]):
                latest[other] = mark
        waits = []
        for other, mark in latest.items():
            if len(latest) > 1 and any(
                m is not mark and m.clock[other] >= mark.count for m in latest.values()
            ):
                continue
            waits.append(wait_bits(WaitMode.REACH, self.driver.queues[other].engine, mark.count & COUNT_MASK))
            clock[:] = map(max, clock, mark.clock)
        return waits

    def _next_epoch(self) -> None:
        self.driver.run_until(self._epoch_start)
        for hazards in (self._memory, *self._srams):
            hazards.prune(self._epoch_start)
        self._epoch_start = [queue.issued for queue in self.driver.queues]
        self._in_epoch = 0
