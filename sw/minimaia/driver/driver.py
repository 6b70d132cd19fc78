"""One chip's rings and memory."""

from collections.abc import Iterable

from minimaia_hw.spec.backend import Backend, FixedMemory
from minimaia_hw.spec.commands import COMMAND_BYTES
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import DeviceError, Error
from minimaia_hw.spec.registers import PAGE_BYTES, Hub, Status, semaphore_address

from . import reports
from .backends import check_identity
from .host import Host
from .memory import Memory
from .observer import Observer
from .queue import Queue

MAX_RING_SLOTS = 4096
RING_SHARE = 64
"""The rings take at most one part in this many of device memory."""
RESET_POLLS = 1000


class Driver:
    """Commands wait on the host until someone needs their results, and then go in few, large batches."""

    def __init__(self, backend: Backend, config: Config) -> None:
        check_identity(backend, config)
        self.backend, self.config = backend, config
        if isinstance(backend, FixedMemory):
            self.memory = Memory(backend.fixed_memory_bytes, advice="Drop tensors, or work on smaller parts")
        else:
            self.memory = Memory(config.memory_bytes)
        self.names = reports.Names(config)
        self.observer: Observer | None = None
        self.closed = False

        places = config.queues
        slots = min(MAX_RING_SLOTS, self.memory.size // (RING_SHARE * COMMAND_BYTES * len(places)))
        log2 = max(slots.bit_length() - 1, 2)
        self._rings = [self.memory.allocate(COMMAND_BYTES << log2) for _ in places]
        self.queues = [
            Queue(backend, tile, engine, ring.address, log2)
            for (tile, engine), ring in zip(places, self._rings, strict=True)
        ]
        self.host = Host([self])
        self.fence(())
        self.restart()

    def check(self) -> None:
        """Raise unless the device can take work."""
        if self.closed:
            raise Error("the device is closed")
        if (failure := self.host.failure) is not None:
            raise type(failure)(f"the device needs reset() after an earlier error: {failure}")

    @property
    def idle(self) -> bool:
        return all(queue.completed == queue.issued for queue in self.queues)

    def observe(self, observer: Observer | None) -> None:
        before, self.observer = self.observer, observer
        for queue in self.queues:
            others = [listener for listener in queue.on_append if not before or listener != before.issued]
            queue.on_append = [*others, observer.issued] if observer else others

    def set_semaphore(self, tile: int, semaphore: int, value: int) -> None:
        self.backend.write_register(semaphore_address(tile, semaphore), value)
        if self.observer:
            self.observer.semaphore_set(tile, semaphore, value)

    def fence(self, tiles: Iterable[int]) -> None:
        """Keep these tiles of a cluster, and no others, from starting commands and from stopping the rest."""
        if self.config.is_cluster:
            self.backend.write_register(Hub.FENCED.offset, sum(1 << tile for tile in tiles))

    def status(self) -> int:
        return self.backend.read_register(Hub.STATUS.offset)

    def drain(self) -> None:
        """Run until every command is complete."""
        self.host.drain([self])

    def reset(self, fenced: Iterable[int] | None = None) -> None:
        """Give up the unfinished work of all the host's chips. `fenced` moves this one's fence."""
        if self.closed:
            self.check()
        self.host.reset({} if fenced is None else {self: fenced})

    def restart(self) -> None:
        """Reset the chip, and set it up again."""
        write = self.backend.write_register
        write(Hub.IRQ_ENABLE.offset, 0)
        write(Hub.RESET.offset, 1)
        for _ in range(RESET_POLLS):
            if not self.status() & Status.RESETTING:
                break
            self.backend.wait(200)
        else:
            raise DeviceError(
                "the reset cannot finish: device memory still owes answers to earlier bursts. "
                "Try again once memory responds"
            )
        write(Hub.MEMORY_BASE.offset, self.config.memory_address // PAGE_BYTES)
        write(Hub.MEMORY_PAGES.offset, self.memory.size // PAGE_BYTES)
        write(Hub.IRQ_ENABLE.offset, int(Status.IDLE | Status.STALLED | Status.FAULT))
        for queue in self.queues:
            queue.start()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.host.progress.close()
            self.backend.close()
