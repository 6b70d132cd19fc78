"""The untimed model of the whole device, behind the same registers and bytes as the RTL."""

import random
from functools import partial

import numpy as np

from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.config import SEMAPHORES, Config
from minimaia_hw.spec.registers import COUNTER_BITS, Fault, Hub, Queue, Register, Status

from .queues import SEMAPHORE_WRAP, CommandQueue
from .races import Race, RaceDetector
from .spaces import CommandFault, Fabric, Observer
from .tile import Tile

_MAX_CYCLES = 100_000  # The work of so many takes the model about a tenth of a second.
_STEP_CYCLES = 50
_BUS_FAULTS = {"slverr": Fault.BUS_ERROR, "silent": Fault.BUS_TIMEOUT}
_LINKS = {link.offset: link for link in registers.LINK_COUNTERS}
_TILE_COUNTERS = registers.Tile.COMMANDS, *registers.ACTIVITY_COUNTERS


def _counter(register: Register, value: int) -> dict[int, int]:
    high, low = divmod(value % (1 << COUNTER_BITS), 1 << 32)
    return {register.offset: low, register.offset + 4: high}


class ModelBackend:
    """A `Backend` that works only inside `wait`. A `seed` interleaves the queues at random."""

    timed = False

    def __init__(self, config: Config, *, seed: int | None = None) -> None:
        self.config = config
        self._random = None if seed is None else random.Random(seed)
        self._fabric = Fabric(config)
        self._memory = self._fabric.memory
        self._tiles = [Tile(config, self._fabric, node) for node in range(config.nodes)]
        self.nic = self._tiles[-1].nic
        self._nic_page = config.nodes + 1 if config.network_ports else None
        self._irq_enable = self._fenced = 0
        self._watchdog = registers.DEFAULT_WATCHDOG
        self._attributes = registers.DEFAULT_ATTRIBUTES
        self._detector: RaceDetector | None = None
        self._race: Race | None = None
        self._turn = -1
        self._owed = False
        """Whether memory holds back an answer, which keeps a soft reset from ending."""
        self._resetting = False
        self._reset()

    @property
    def check_races(self) -> bool:
        """Whether `wait` raises `Race`, as it then does until a reset. Change it while the device is idle."""
        return self._detector is not None

    @check_races.setter
    def check_races(self, enabled: bool) -> None:
        self._detector = (self._detector or RaceDetector(self._queues)) if enabled else None

    def forget_sram(self) -> None:
        """Count all SRAM as never written."""
        for tile in self._tiles:
            tile.sram.written[:] = False

    def inject_bus_fault(self, start: int, size: int, kind: str) -> None:
        """Make device memory answer accesses to a range with an error ("slverr"), or not yet ("silent")."""
        if kind not in _BUS_FAULTS:
            raise ValueError(f"the kind of a bus fault is 'slverr' or 'silent', not {kind!r}")
        if size > 0:
            self._memory.bus_faults.append((start, start + size, _BUS_FAULTS[kind]))

    def clear_bus_faults(self) -> None:
        self._memory.bus_faults.clear()
        self._owed = self._resetting = False

    def read_memory(self, address: int, size: int) -> bytes:
        return self._host_bytes(address, size).tobytes()

    def write_memory(self, address: int, data: bytes) -> None:
        raw = np.frombuffer(data, np.uint8)
        self._host_bytes(address, len(raw))[:] = raw

    def read_register(self, address: int) -> int:
        page, offset = divmod(address, registers.TILE_STRIDE)
        if page == 0:
            return self._read_hub(offset)
        if queue := self._queue_at(page - 1, offset):
            offset = (offset - registers.QUEUE_BASE) % registers.QUEUE_STRIDE
            if self._detector and offset == Queue.COMPLETED.offset:
                self._detector.ordering.host_saw(queue)
            return queue.read_register(offset)
        if page == self._nic_page:
            return self.nic.read_register(offset)
        if page > len(self._tiles):
            return 0
        tile = self._tiles[page - 1]
        if (semaphore := self._semaphore_at(offset)) is not None:
            return tile.semaphores[semaphore]
        if link := _LINKS.get(offset & ~4):
            return _counter(link, self._fabric.links.words[page - 1, link])[offset]
        for counter, total in zip(_TILE_COUNTERS, (tile.commands, *tile.activity), strict=True):
            if counter.offset == offset & ~4:
                return _counter(counter, total)[offset]
        return 0

    def write_register(self, address: int, value: int) -> None:
        page, offset = divmod(address, registers.TILE_STRIDE)
        if page == 0:
            self._write_hub(offset, value)
        elif self._resetting:
            raise registers.refused_write(address)
        elif page == self._nic_page:
            self.nic.write_register(offset, value)
        elif queue := self._queue_at(page - 1, offset):
            offset = (offset - registers.QUEUE_BASE) % registers.QUEUE_STRIDE
            if self._detector and offset == Queue.DOORBELL.offset:
                self._detector.ordering.host_announces(queue)
            queue.write_register(offset, value)
        elif page <= len(self._tiles) and (semaphore := self._semaphore_at(offset)) is not None:
            self._tiles[page - 1].semaphores[semaphore] = value % SEMAPHORE_WRAP
            if self._detector:
                self._detector.ordering.host_set(page - 1, semaphore, value % SEMAPHORE_WRAP)

    def wait(self, cycles: int) -> None:
        """Run until idle, stalled or faulted, or for about the work that `cycles` cycles would do."""
        if self._race:
            raise self._race
        if self._detector:
            self._detector.prune()
        budget = min(max(cycles, 1), _MAX_CYCLES)
        self._observe(None)
        stopped = self._faulted
        while budget > 0 and not stopped and (queue := self._choose()):
            budget -= _STEP_CYCLES
            try:
                budget -= self._step(queue)
            except CommandFault as fault:
                queue.fault, stopped = fault, True
                self._owed |= fault.cause is Fault.BUS_TIMEOUT
            except Race as race:
                if race.first is not None:
                    self._race = race
                    raise
                # The write may only be late. If the other queues get to it, the error can name both commands.
                self._held[queue] = race
            except BaseException:
                # Ctrl-C has left a command half done, and it must not pass for complete.
                queue.fault = CommandFault(Fault.NO_PROGRESS)
                raise
        if self._held and (self._faulted or not self._ready()):
            self._race = next(iter(self._held.values()))
            raise self._race

    def close(self) -> None:
        self._memory.data = np.zeros(0, np.uint8)

    def _ready(self) -> list[CommandQueue]:
        return [queue for queue in self._queues if queue.ready and queue not in self._held]

    def _choose(self) -> CommandQueue | None:
        if not (self._detector or self._random or self._held):
            return self._next_in_turn()
        # The detector must see every announced signal, to know which semaphores are shared.
        for queue in self._queues:
            if queue.unfetched and (self._detector or not queue.fetched):
                return queue
        ready = self._ready()
        if self._detector and len(ready) > 1:
            # It judges a wait on a shared semaphore best once all the signals that could come have come.
            ready = [queue for queue in ready if not self._detector.ordering.is_ambiguous(queue)] or ready
        if not ready:
            return None
        if self._random:
            return self._random.choice(ready)
        self._turn = next((queue.index for queue in ready if queue.index > self._turn), ready[0].index)
        return self._queues[self._turn]

    def _next_in_turn(self) -> CommandQueue | None:
        """A command runs to its end, and then the next queue that is ready has its turn."""
        queues, turn = self._queues, self._turn
        if queues[turn].running:
            return queues[turn]
        for queue in queues:
            if not queue.fetched and queue.announced > queue.completed:
                queue.fetch()
        for queue in queues[turn + 1 :] + queues[: turn + 1]:
            if queue.ready:
                self._turn = queue.index
                return queue
        return None

    def _observe(self, observer: Observer | None) -> None:
        for space in (self._memory, *self._fabric.srams):
            space.observer = observer

    def _step(self, queue: CommandQueue) -> int:
        """Fetch a command, or do a piece of one. Returns about the cycles that would take."""
        detector = self._detector
        if (detector or not queue.fetched) and queue.unfetched:
            command = queue.fetch()
            if detector:
                detector.ordering.fetched(queue, command)
            return 0

        if detector:
            if not queue.running:
                detector.ordering.start(queue)
            self._observe(partial(detector.access, queue))
        cycles = next(queue.running or queue.start(), None)
        if cycles is None:
            command = queue.fetched[0]
            queue.finish()
            if detector:
                detector.ordering.finish(queue, command)
        return cycles or 0

    def _reset(self) -> None:
        self._queues = [CommandQueue(node, self._tiles, engine) for node, engine in self.config.queues]
        self.nic.reset()
        self._race = None
        self._held: dict[CommandQueue, Race] = {}
        """The queues that are stopped at a read of unwritten SRAM."""
        self._detector = self._detector and RaceDetector(self._queues)
        for tile in self._tiles:
            tile.semaphores = [0] * SEMAPHORES

    @property
    def _faulted(self) -> bool:
        return any(queue.fault for queue in self._queues)

    def _status(self) -> Status:
        if self._resetting:
            return Status.RESETTING
        if self._faulted:
            return Status.FAULT
        if any(queue.completed < queue.announced for queue in self._queues):
            return Status(0) if any(queue.ready for queue in self._queues) else Status.STALLED
        # The host now knows that everything is complete, so the past no longer matters.
        self._detector = self._detector and RaceDetector(self._queues)
        return Status.IDLE

    def _read_hub(self, offset: int) -> int:
        if offset == Hub.STATUS.offset:
            return int(self._status())
        return {
            Hub.ID.offset: registers.MAGIC,
            Hub.VERSION.offset: registers.VERSION,
            Hub.GEOMETRY.offset: registers.geometry(self.config),
            Hub.FEATURES.offset: sum(registers.Feature),
            Hub.SRAM_KIB.offset: self.config.sram_kib,
            Hub.L2_KIB.offset: self.config.l2_bytes // 1024,
            Hub.DMA_IN_FLIGHT.offset: self.config.dma_in_flight,
            Hub.NETWORK_PORTS.offset: self.config.network_ports,
            Hub.NETWORK_CHIPS.offset: self.config.network_chips if self.config.network_ports else 0,
            Hub.IRQ_ENABLE.offset: self._irq_enable,
            Hub.FENCED.offset: self._fenced,
            Hub.WATCHDOG.offset: self._watchdog,
            Hub.MEMORY_PAGES.offset: self._memory.pages,
            Hub.MEMORY_BASE.offset: self._memory.base,
            Hub.MEMORY_ATTRIBUTES.offset: self._attributes,
            **_counter(Hub.BYTES_READ, self._memory.bytes_read),
            **_counter(Hub.BYTES_WRITTEN, self._memory.bytes_written),
        }.get(offset, 0)

    def _write_hub(self, offset: int, value: int) -> None:
        if offset == Hub.RESET.offset and value & 1:
            self._resetting = self._owed
            self._reset()
        elif offset == Hub.IRQ_ENABLE.offset:
            self._irq_enable = value % (1 << len(Status))
        elif offset == Hub.FENCED.offset and self.config.is_cluster:
            self._fenced = value % (1 << self.config.tiles)
        elif offset == Hub.WATCHDOG.offset:
            self._watchdog = value % (1 << 24)
        elif offset == Hub.MEMORY_PAGES.offset:
            self._memory.place(self._memory.base, value % (1 << 21))
        elif offset == Hub.MEMORY_BASE.offset:
            self._memory.place(value % (1 << 20), self._memory.pages)
        elif offset == Hub.MEMORY_ATTRIBUTES.offset:
            self._attributes = value % (1 << registers.ATTRIBUTE_BITS)

    def _queue_at(self, tile: int, offset: int) -> CommandQueue | None:
        engine = (offset - registers.QUEUE_BASE) // registers.QUEUE_STRIDE
        exists = tile < len(self._tiles) and 0 <= engine < len(self.config.engines(tile))
        return self._queues[tile * len(Engine) + engine] if exists else None

    @staticmethod
    def _semaphore_at(offset: int) -> int | None:
        semaphore = (offset - registers.SEMAPHORE_BASE) // 4
        return semaphore if 0 <= semaphore < SEMAPHORES else None

    def _host_bytes(self, address: int, size: int) -> np.ndarray:
        if not 0 <= address <= address + size <= len(self._memory.data):
            raise ValueError(f"{size} bytes at {address:#x} do not lie in device memory")
        return self._memory.data[address : address + size]
