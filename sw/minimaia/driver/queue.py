"""The host's end of one engine's command ring."""

from collections.abc import Callable
from typing import NamedTuple

from minimaia_hw.spec import registers
from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.commands import COMMAND_BYTES, AnyEngine, Engine

COUNT_MASK = (1 << registers.COUNT_BITS) - 1


class Entry(NamedTuple):
    command: bytes
    source: str


def queue_index(tile: int, engine: AnyEngine) -> int:
    return tile * len(Engine) + engine


class Queue:
    """Commands are numbered from 0 since the last reset, and `completed` <= `rung` <= `issued`.

    Every step can be repeated, so a KeyboardInterrupt between any two lines loses nothing.
    """

    def __init__(self, backend: Backend, tile: int, engine: AnyEngine, base: int, log2: int) -> None:
        self.backend, self.tile, self.engine = backend, tile, engine
        self.base, self.log2, self.slots = base, log2, 1 << log2
        self.entries: dict[int, Entry] = {}
        self.on_append: list[Callable[[Queue, Entry], None]] = []
        self.issued = self.rung = self.completed = self._forgotten = 0

    def start(self) -> None:
        """Set the ring up, after a reset."""
        self.entries.clear()
        self.issued = self.rung = self.completed = self._forgotten = 0
        self._write(registers.Queue.RING_BASE, self.base)
        self._write(registers.Queue.RING_LOG2, self.log2)

    def append(self, entry: Entry) -> None:
        """Hold a command on the host until `push` finds room for it."""
        self.entries[self.issued] = entry
        self.issued += 1
        for listener in self.on_append:
            listener(self, entry)

    def poll(self) -> None:
        if self.completed < self.issued:
            self.completed = self.unwrap(self.read(registers.Queue.COMPLETED))

    def push(self) -> bool:
        """Fill the ring's free slots and ring the doorbell. Returns whether anything was new."""
        first, end = max(self.rung, self.completed), min(self.issued, self.completed + self.slots)
        if first >= end:
            return False
        while first < end:
            slot = first % self.slots
            stop = min(end, first + self.slots - slot)
            commands = b"".join([self.entries[number].command for number in range(first, stop)])
            self.backend.write_memory(self.base + slot * COMMAND_BYTES, commands)
            first = stop
        self._write(registers.Queue.DOORBELL, end & COUNT_MASK)
        self.rung = end
        return True

    def forget(self) -> None:
        """Drop the complete commands, once no error can name them."""
        for number in range(self._forgotten, self.completed):
            self.entries.pop(number, None)
        self._forgotten = self.completed

    def unwrap(self, count: int) -> int:
        """The number of the unfinished command whose low bits a register shows."""
        return self.completed + (count - self.completed & COUNT_MASK)

    def read(self, register: registers.Register) -> int:
        return self.backend.read_register(registers.queue_address(self.tile, self.engine, register))

    def _write(self, register: registers.Register, value: int) -> None:
        self.backend.write_register(registers.queue_address(self.tile, self.engine, register), value)
