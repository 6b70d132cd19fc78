"""One engine's queue: its registers, and the commands fetched from its ring."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from minimaia_hw.spec.bitfields import fields_of, unpack
from minimaia_hw.spec.commands import (
    BODIES,
    COMMAND_BYTES,
    ENGINE_OPCODES,
    HEADER_BITS,
    Body,
    Engine,
    Header,
    Opcode,
    Signal,
    Wait,
    WaitMode,
    members,
)
from minimaia_hw.spec.registers import COUNT_BITS, Fault, Queue

from .spaces import CommandFault, Far, require
from .tile import Tile

WRAP = 1 << COUNT_BITS
SEMAPHORE_WRAP = 1 << 16
_WAITS = next(field for field in fields_of(Header) if field.name == "waits")
_WAIT_MASK = (1 << _WAITS.width) - 1
_WAIT_OFFSETS = [_WAITS.offset + index * _WAITS.width for index in range(_WAITS.length)]
_BUT_WAITS = (1 << HEADER_BITS) - 1 - sum(_WAIT_MASK << offset for offset in _WAIT_OFFSETS)


class Command(NamedTuple):
    """A fetched command, with only its live waits and signals."""

    body: Body | CommandFault
    """The fault, if it is not fit to run. That is latched when its turn comes."""
    waits: tuple[Wait, ...] = ()
    signals: tuple[tuple[int, Signal], ...] = ()
    """Once for each node that it goes to, with that node."""
    overlap: bool = False


def surplus(wait: Wait, value: int) -> int:
    """How far a semaphore's `value` is past what `wait` needs; negative if it falls short."""
    if wait.mode == WaitMode.CONSUME:
        return value - wait.amount
    return (value - wait.amount + SEMAPHORE_WRAP // 2) % SEMAPHORE_WRAP - SEMAPHORE_WRAP // 2


@lru_cache(maxsize=1024)
def _header(
    packed: int, engine: Engine, node: int, named_nodes: int
) -> tuple[type[Body], tuple[tuple[int, Signal], ...], bool]:
    """The kind of body, the signals and the overlap bit. Without their waits, few headers differ."""
    header = unpack(Header, packed)
    require(header.opcode in ENGINE_OPCODES[engine])
    require(all(s.nodes >> named_nodes == s.chip == 0 for s in header.signals))
    signals = [(target, s) for s in header.signals if s.amount for target in members(s.nodes) or [node]]
    return BODIES[Opcode(header.opcode)], tuple(signals), bool(header.overlap)


class CommandQueue:
    """Commands are numbered from 0 at a reset, and only the registers wrap."""

    def __init__(self, tile_number: int, tiles: Sequence[Tile], engine: Engine) -> None:
        self.tile_number = tile_number
        self.tiles = tiles
        self.tile = tiles[tile_number]
        self.engine = engine
        self.index = tile_number * len(Engine) + engine
        self._memory = Far(self.tile.fabric, tile_number)
        self._named_nodes = self.tile.config.named_nodes
        self.ring_base = 0
        self.ring_log2 = 0
        self.announced = 0
        self.completed = 0
        self.fetched: deque[Command] = deque()
        """From the first incomplete command on."""
        self.running: Iterator[int] | None = None
        """The rest of the first command's work, once it has passed its waits."""
        self.fault: CommandFault | None = None

    def read_register(self, offset: int) -> int:
        values = {
            Queue.RING_BASE.offset: self.ring_base,
            Queue.RING_LOG2.offset: self.ring_log2,
            Queue.DOORBELL.offset: self.announced % WRAP,
            Queue.COMPLETED.offset: self.completed % WRAP,
        }
        if self.fault:
            values[Queue.FAULT_CAUSE.offset] = int(self.fault.cause)
            values[Queue.FAULT_COMMAND.offset] = self.completed % WRAP
            values[Queue.FAULT_DETAIL.offset] = self.fault.detail % 2**32
        return values.get(offset, 0)

    def write_register(self, offset: int, value: int) -> None:
        if offset == Queue.RING_BASE.offset:
            self.ring_base = value & -COMMAND_BYTES
        elif offset == Queue.RING_LOG2.offset:
            self.ring_log2 = value & 0xF
        elif offset == Queue.DOORBELL.offset:
            self.announced += (value - self.announced) % WRAP

    @property
    def unfetched(self) -> int:
        return self.announced - self.completed - len(self.fetched)

    def fetch(self) -> Command:
        slot = (self.completed + len(self.fetched)) % (1 << self.ring_log2)
        try:
            command = self._decode(self._memory.fetch(self.ring_base + slot * COMMAND_BYTES, COMMAND_BYTES))
        except CommandFault as fault:
            command = Command(fault)
        self.fetched.append(command)
        return command

    def _decode(self, raw: bytes) -> Command:
        packed = int.from_bytes(raw, "little")
        require(packed.bit_count() % 2)
        kind, signals, overlap = _header(
            packed & _BUT_WAITS, self.engine, self.tile_number, self._named_nodes
        )
        waits: tuple[Wait, ...] = ()
        for offset in _WAIT_OFFSETS:
            if (bits := packed >> offset & _WAIT_MASK) and (wait := unpack(Wait, bits)).mode != WaitMode.NONE:
                require(wait.mode in (WaitMode.CONSUME, WaitMode.REACH))
                require(not waits or wait.semaphore != waits[0].semaphore)
                waits += (wait,)
        return Command(unpack(kind, packed >> HEADER_BITS), waits, signals, overlap)

    @property
    def ready(self) -> bool:
        """Whether it has something to do that no semaphore holds up."""
        if not self.fetched:
            return self.unfetched > 0
        values = self.tile.semaphores
        return bool(self.running) or all(surplus(w, values[w.semaphore]) >= 0 for w in self.fetched[0].waits)

    def start(self) -> Iterator[int]:
        """Take the first command's waits."""
        command = self.fetched[0]
        if isinstance(command.body, CommandFault):
            raise command.body
        for wait in command.waits:
            if wait.mode == WaitMode.CONSUME:
                self.tile.semaphores[wait.semaphore] -= wait.amount
        self.tile.check(self.engine, command.body)  # The engine sees a body only after its waits.
        self.running = self.tile.run(self.engine, command.body)
        return self.running

    def finish(self) -> None:
        """Send the first command's signals and retire it."""
        for node, signal in self.fetched[0].signals:
            semaphores = self.tiles[node].semaphores
            value = semaphores[signal.semaphore] + signal.amount
            if value >= SEMAPHORE_WRAP and not signal.wrap:
                raise CommandFault(Fault.OVERFLOW, signal.semaphore)
            semaphores[signal.semaphore] = value % SEMAPHORE_WRAP
        self.fetched.popleft()
        self.running = None
        self.completed += 1
        self.tile.commands += 1
