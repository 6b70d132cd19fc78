"""The `mmap` backend: a chip on the host's own bus, behind UIO or other files that can be mapped."""

import mmap
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import DeviceError
from minimaia_hw.spec.registers import TILE_STRIDE, Hub, Status

from .interrupts import raise_overdue_interrupt
from .mapped_file import Location, MappedFile

PATIENCE = 5.0
"""Seconds for which a busy chip's `CYCLES` may stand still, and a closing chip's reset may last."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 2e-3
_BLOCK = 64
"""Arm faults on unaligned access to device memory. `memcpy` makes none between such aligned blocks."""
_CHUNK = 1 << 16


class _Registers:
    """Each access is one aligned load or store of 32 bits."""

    def __init__(self, file: MappedFile) -> None:
        self.name, self._words = file.name, file.view.cast("I")
        self.enabled: int | None = None
        """What `IRQ_ENABLE` was last set to. It is None until the driver has taken the chip over."""

    @property
    def lost(self) -> bool:
        """Whether the chip was reset, or the bus reads as all zeros or all ones."""
        return self.enabled is not None and self.read(Hub.IRQ_ENABLE.offset) != self.enabled

    def read(self, address: int) -> int:
        return self._words[self._index(address)]

    def write(self, address: int, value: int) -> None:
        self._words[self._index(address)] = value
        if address == Hub.IRQ_ENABLE.offset:
            self.enabled = value & sum(Status)

    def close(self) -> None:
        """Stop the chip, which would otherwise go on writing to memory that is no longer the host's."""
        with self._words:
            if self.enabled is not None and not self.lost:
                self.write(Hub.IRQ_ENABLE.offset, 0)
                self.write(Hub.RESET.offset, 1)
                deadline = time.monotonic() + PATIENCE
                while self.read(Hub.STATUS.offset) & Status.RESETTING and time.monotonic() < deadline:
                    time.sleep(_LONGEST_PAUSE)

    def _index(self, address: int) -> int:
        if address % 4 or not 0 <= address < self._words.nbytes:
            raise ValueError(f"{address:#x} is not a register's address on this device")
        return address // 4


class MmapBackend:
    """The chip runs on while the host works, so its cycles include waits for the host."""

    timed = True

    def __init__(self, config: Config, registers: Location, memory: Location) -> None:
        span = TILE_STRIDE * (1 + config.nodes + bool(config.network_ports))
        with ExitStack() as stack:
            control = MappedFile("registers", registers, span, "Check the path and the configuration")
            stack.enter_context(closing(control))
            data = MappedFile("memory", memory, config.memory_bytes, "Set memory.mib to its size")
            self._memory = stack.enter_context(closing(data)).view
            self._registers = stack.enter_context(closing(_Registers(control)))
            self._finalizer = weakref.finalize(self, stack.pop_all().close)
        self._aligned = memoryview(mmap.mmap(-1, _CHUNK))
        self._written_at = time.monotonic()

    def read_register(self, address: int) -> int:
        self._check_open()
        value = self._registers.read(address)
        # A count from a chip that has forgotten its work could pass for the work being complete.
        if self._registers.lost:
            raise DeviceError(
                f"the chip behind {self._registers.name} was reset, or no longer answers. Open a new Device"
            )
        return value

    def write_register(self, address: int, value: int) -> None:
        self._check_open()
        self._registers.write(address, int(value))
        self._written_at = time.monotonic()

    def read_memory(self, address: int, size: int) -> bytes:
        self._check_range(address, size)
        end, parts = address + size, []
        for at, count in _chunks(address - address % _BLOCK, end + -end % _BLOCK):
            self._aligned[:count] = self._memory[at : at + count]
            parts.append(bytes(self._aligned[max(address - at, 0) : min(end - at, count)]))
        return b"".join(parts)

    def write_memory(self, address: int, data: bytes) -> None:
        source = memoryview(data).cast("B")
        self._check_range(address, len(source))
        end = address + len(source)
        first = min(address + -address % _BLOCK, end)
        last = max(end - end % _BLOCK, first)
        for at, count in _chunks(first, last):
            self._aligned[:count] = source[at - address : at - address + count]
            self._memory[at : at + count] = self._aligned[:count]
        # Byte by byte, since the chip may be writing the rest of these blocks.
        for at in (*range(address, first), *range(last, end)):
            self._memory[at] = source[at - address]
        if source:
            _ = self._memory[end - 1]  # A read pushes posted writes ahead of it, and so ahead of a doorbell.

    def wait(self, cycles: int) -> None:
        """Poll, with pauses of an eighth of the time since the last doorbell or other write."""
        counted, moved_at = self.read_register(Hub.CYCLES.offset), time.monotonic()
        while cycles > 0:
            status = self.read_register(Hub.STATUS.offset)
            if status & (self._registers.enabled or 0):
                return
            time.sleep(min(max((time.monotonic() - self._written_at) / 8, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            if status & (Status.IDLE | Status.RESETTING):
                return  # `CYCLES` does not count now.
            raise_overdue_interrupt()
            before, counted = counted, self.read_register(Hub.CYCLES.offset)
            if counted != before:
                cycles, moved_at = cycles - (counted - before) % 2**32, time.monotonic()
            elif time.monotonic() - moved_at > PATIENCE:
                raise DeviceError(
                    f"the chip behind {self._registers.name} has work, but has counted no cycle "
                    f"for {PATIENCE:g} s. Check its clock"
                )

    def close(self) -> None:
        self._finalizer()

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise DeviceError("the device is closed")

    def _check_range(self, address: int, size: int) -> None:
        self._check_open()
        if not 0 <= address <= address + size <= len(self._memory):
            raise ValueError(
                f"{size} bytes at {address:#x} lie outside {len(self._memory):#x} of device memory"
            )


def _chunks(start: int, end: int) -> Iterator[tuple[int, int]]:
    return ((at, min(_CHUNK, end - at)) for at in range(start, end, _CHUNK))
