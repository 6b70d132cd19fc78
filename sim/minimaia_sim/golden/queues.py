"""One engine's queue: its registers, and the commands fetched from its ring."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from minimaia_hw.spec.commands import COMMAND_BYTES, AnyEngine, Engine, Wait, WaitMode
from minimaia_hw.spec.registers import COUNT_BITS, Fault, Queue

from .decoding import Command, decode
from .spaces import CommandFault, Far
from .tile import Tile

WRAP = 1 << COUNT_BITS
SEMAPHORE_WRAP = 1 << 16


def surplus(wait: Wait, value: int) -> int:
    """How far a semaphore's `value` is past what `wait` needs; negative if it falls short."""
    if wait.mode == WaitMode.CONSUME:
        return value - wait.amount
    return (value - wait.amount + SEMAPHORE_WRAP // 2) % SEMAPHORE_WRAP - SEMAPHORE_WRAP // 2


class CommandQueue:
    """Commands are numbered from 0 at a reset, and only the registers wrap."""

    def __init__(self, tile_number: int, tiles: Sequence[Tile], engine: AnyEngine) -> None:
        self.tile_number = tile_number
        self.tiles = tiles
        self.tile = tiles[tile_number]
        self.engine = engine
        self.index = tile_number * len(Engine) + engine
        self._memory = Far(self.tile.fabric, tile_number)
        self._named_nodes = self.tile.config.named_nodes
        self.body_masks: Mapping[int, int] | None = None
        """By opcode, the only bits of a body to decode, if it is not to be carried out."""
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
            raw = self._memory.fetch(self.ring_base + slot * COMMAND_BYTES, COMMAND_BYTES)
            command = decode(raw, self.engine, self.tile_number, self._named_nodes, self.body_masks)
        except CommandFault as fault:
            command = Command(fault)
        self.fetched.append(command)
        return command

    @property
    def ready(self) -> bool:
        """Whether it has something to do that no semaphore holds up."""
        if not self.fetched:
            return self.unfetched > 0
        return bool(self.running) or not self.blocker(self.fetched[0])

    def blocker(self, command: Command) -> Wait | None:
        """The first of its waits that does not hold yet."""
        for wait in command.waits:
            if surplus(wait, self.tile.semaphores[wait.semaphore]) < 0:
                return wait
        return None

    def start(self) -> Iterator[int]:
        self.running = self.admit(self.fetched[0])
        return self.running

    def admit(self, command: Command) -> Iterator[int]:
        """Take a command's waits. Returns its work."""
        if isinstance(command.body, CommandFault):
            raise command.body
        self.take_waits(command)
        self.tile.check(self.engine, command.body)  # The engine sees a body only after its waits.
        return self.tile.run(self.engine, command.body)

    def take_waits(self, command: Command) -> None:
        for wait in command.waits:
            if wait.mode == WaitMode.CONSUME:
                self.tile.semaphores[wait.semaphore] -= wait.amount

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
