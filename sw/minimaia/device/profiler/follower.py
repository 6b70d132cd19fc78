"""Joins the commands that a chip's driver issues with the times that its trace ports give them."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, runtime_checkable

from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import Header, HubEngine, Send, decode, members
from minimaia_hw.spec.config import SEMAPHORES

from ...driver.counters import read_counter
from ...driver.driver import Driver
from ...driver.memory import Storage
from ...driver.observer import Operation
from ...driver.queue import Entry, Queue, queue_index
from ...driver.reports import Names
from .describe import describe
from .ledger import Ledger
from .recording import Command, Wait
from .useful import Tally


@runtime_checkable
class Tracer(Protocol):
    def trace(self, on: bool) -> Iterable[tuple[int, int, int]]:
        """The events since the last call: a cycle, and masks of the queues that started and completed."""


class Follower:
    """An `Observer` of one chip, in that chip's own cycles. The chip must be idle at first.

    The chips of a profile share its `tally` and its `commands`, and find each other in `peers`.
    """

    def __init__(
        self, driver: Driver, tally: Tally, commands: list[Command], peers: Mapping[int, "Follower"]
    ) -> None:
        assert isinstance(driver.backend, Tracer)
        self._driver, self._tracer = driver, driver.backend
        self._tally, self._commands, self._peers = tally, commands, peers
        self._first_queue, self._operation = len(peers) * len(driver.queues), -1
        self._names: dict[int, Names] = {}
        """By operation. A program's names are gone from the driver by the time that its trace is read."""
        self._waiting: list[deque[tuple[Command, bytes]]] = [deque() for _ in driver.queues]
        self._running: list[deque[tuple[Command, Header]]] = [deque() for _ in driver.queues]
        self._free_since = [0] * len(driver.queues)
        self._ledgers: dict[tuple[int, int], Ledger] = {}
        for tile in range(driver.config.nodes):
            for number in range(SEMAPHORES):
                value = driver.backend.read_register(registers.semaphore_address(tile, number))
                self._open_ledger(tile, number, value)
        self._origin, self._now = read_counter(driver.backend, registers.Hub.CYCLES.offset), 0
        self._tracer.trace(True)

    def operation(self, operation: Operation) -> None:
        self._operation = self._tally.add(operation)
        self._names[self._operation] = self._driver.names

    def kept(self, storage: Storage) -> None:
        self._tally.keep(storage)

    def issued(self, queue: Queue, entry: Entry) -> None:
        index = queue_index(queue.tile, queue.engine)
        command = Command(self._first_queue + index, self._operation, entry.source)
        command.start = self._now  # Kept only if it never starts.
        self._commands.append(command)
        self._waiting[index].append((command, entry.command))
        send = decode(entry.command)[1] if queue.engine is HubEngine.NETWORK else None
        if isinstance(send, Send) and send.signals and (far := self._peers.get(send.chip)):
            far._ledgers[queue.tile, send.semaphore].expect(command)

    def semaphore_set(self, tile: int, semaphore: int, value: int) -> None:
        self._catch_up(go_on=True)
        self._settle(self._ledgers[tile, semaphore])
        self._open_ledger(tile, semaphore, value)

    def was_reset(self) -> None:
        self._catch_up(go_on=True)
        self.abandon()
        for tile, number in self._ledgers:
            self._open_ledger(tile, number, 0)

    def stop(self) -> None:
        """This takes no cycles, so that all chips stop at once."""
        self._catch_up(go_on=False)

    def _open_ledger(self, tile: int, number: int, value: int) -> None:
        self._ledgers[tile, number] = Ledger(self._driver.names.semaphore(tile, number), value)

    def _settle(self, ledger: Ledger) -> None:
        for waiter, wait in ledger.settle():
            waiter.waits.append(wait)

    def _catch_up(self, *, go_on: bool) -> None:
        for cycle, started, completed in self._tracer.trace(go_on):
            self._now = cycle - self._origin
            for queue in _bits(completed):
                command, header = self._running[queue].popleft()
                self._end(queue, command)
                command.state = "complete"
                for signal in header.signals:
                    if signal.amount:
                        node = self._driver.queues[queue].tile
                        name = self._names[command.operation].signalled(node, signal)
                        command.signals.append(f"{signal.amount} to {name}")
                        for target in members(signal.nodes) or [node]:
                            self._ledgers[target, signal.semaphore].signal(command, signal.amount)
            for queue in _bits(started):
                command, header = self._next(queue)
                command.state, command.start = "unfinished", self._now
                self._running[queue].append((command, header))
                for wait in header.waits:
                    if wait.mode:
                        self._ledger(queue, wait.semaphore).passed(command, wait)

    def abandon(self, cycles: int = 0) -> None:
        """End the commands that a fault, a deadlock or an exception has left behind, at `cycles` or later."""
        self._now = max(self._now, cycles)
        for queue, (running, waiting) in enumerate(zip(self._running, self._waiting, strict=True)):
            while running:
                self._end(queue, running.popleft()[0])
            if waiting:
                command, header = self._next(queue)
                command.start = max(command.start, self._free_since[queue])
                self._end(queue, command)
                for wait in header.waits:
                    if wait.mode:
                        command.waits.append(Wait(self._ledger(queue, wait.semaphore).text(wait), None))
            waiting.clear()
        for ledger in self._ledgers.values():
            self._settle(ledger)

    def _next(self, queue: int) -> tuple[Command, Header]:
        command, encoded = self._waiting[queue].popleft()
        header, body = decode(encoded)
        command.name, command.macs, command.transfer, command.rate, command.network_bytes = describe(
            self._driver.config, self._driver.queues[queue].engine, body, self._names[command.operation]
        )
        if isinstance(body, Send) and body.signals:
            command.signals.append(f"1 to semaphore {body.semaphore} on chip {body.chip}")
        return command, header

    def _end(self, queue: int, command: Command) -> None:
        command.end = self._free_since[queue] = max(self._now, command.start + 1)

    def _ledger(self, queue: int, semaphore: int) -> Ledger:
        return self._ledgers[self._driver.queues[queue].tile, semaphore]


def _bits(mask: int) -> Iterator[int]:
    return (bit for bit in range(mask.bit_length()) if mask >> bit & 1)
