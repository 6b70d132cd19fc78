"""The driver's view of a Verilated chip."""

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Literal

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.dram import DRAMS, DramCounts
from minimaia_hw.spec.errors import ConfigError, DeviceError, OutOfMemoryError, ToolchainError
from minimaia_hw.spec.registers import ADDRESS_BITS, refused_write

from . import build
from .cache import Entry

_SLICE = 1024
"""Cycles between two chances for Python to see Ctrl-C."""
_OUT_OF_MEMORY = -2
_EVENT = struct.Struct("Q16s16s")
_DRAM_COUNTS = struct.Struct(f"{len(DramCounts._fields)}Q")
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "mm_error": (c_char_p,),
    "mm_open": (c_int64, c_void_p, c_uint32, c_uint64, *[c_int] * 3, c_char_p, *[c_int] * 4, c_char_p),
    "mm_close": (c_int64, c_void_p),
    "mm_run": (c_int64, c_void_p, c_uint64),
    "mm_read": (c_int64, c_void_p, c_uint32),
    "mm_write": (c_int64, c_void_p, c_uint32, c_uint32),
    "mm_inject_fault": (c_int64, c_void_p, c_uint64, c_uint64, c_bool),
    "mm_clear_faults": (None, c_void_p),
    "mm_memory": (c_void_p, c_void_p),
    "mm_dram_counts": (c_void_p, c_void_p),
    "mm_cycles": (c_uint64, c_void_p),
    "mm_events": (c_void_p, c_void_p),
    "mm_event_count": (c_uint64, c_void_p),
    "mm_trace": (None, c_void_p, c_bool),
}


class RtlBackend:
    """The chip, just out of reset, with zeroed device memory. Its clock runs only during calls.

    `waves` names an FST file, which is complete after `close`. With a `seed`, every register and RAM
    powers up with random bits; without one, with zeros. A mesh runs on so many `threads`, or by default on as
    many as the host has idle cores for.
    """

    timed = True
    _harness = build.ORDINARY
    _reset_cycles = 16

    def __init__(
        self, config: Config, *, waves: Path | None = None, seed: int | None = None, threads: int = 0
    ) -> None:
        if waves is not None:
            _check_writable(Path(waves))
        self._memory_bytes = config.memory_bytes
        self._lock = threading.RLock()
        self._failure = ""
        self._handle = c_void_p()
        entry = build.simulator(build.chip(config), waves=waves is not None, harness=self._harness)
        self._directory = entry.path
        dram = DRAMS.get(config.memory_model)
        try:
            self._library = _load(entry.path / build.LIBRARY)
            status = self._library.mm_open(
                ctypes.byref(self._handle),
                config.memory_address,
                config.memory_bytes,
                config.memory_bytes_per_cycle,
                config.memory_latency,
                config.bursts_in_flight,
                struct.pack(f"{len(dram)}i", *dram) if dram else None,
                dram.channels(config.memory_bytes_per_cycle) if dram else 0,
                0 if seed is None else int(seed) % (2**31 - 1) + 1,
                self._reset_cycles,
                threads,
                None if waves is None else os.fsencode(waves),
            )
            if status == _OUT_OF_MEMORY:
                raise OutOfMemoryError(f"the host cannot map {config.memory_mib} MiB: lower memory.mib")
            self._check(status)
        except BaseException:
            entry.close()
            raise
        self._finalizer = weakref.finalize(self, _close, self._library, self._handle, self._lock, entry)

    @property
    def clock_cycles(self) -> int:
        """Cycles simulated since reset, idle ones included."""
        with self._lock:
            return int(self._library.mm_cycles(self._open_handle()))

    def read_register(self, address: int) -> int:
        _check_register(address)
        return self._clocked(self._library.mm_read, address)

    def write_register(self, address: int, value: int) -> None:
        _check_register(address)
        if not 0 <= value < 1 << 32:
            raise ValueError(f"{value} does not fit a 32-bit register")
        if self._clocked(self._library.mm_write, address, value):
            raise refused_write(address)

    def read_memory(self, address: int, size: int) -> bytes:
        with self._lock:
            return bytes(self._window(address, size))

    def write_memory(self, address: int, data: bytes) -> None:
        source = memoryview(data).cast("B")
        with self._lock:
            self._window(address, len(source))[:] = source

    def wait(self, cycles: int) -> None:
        while not self._clocked(self._library.mm_run, max(0, min(cycles, _SLICE))) and cycles > _SLICE:
            cycles -= _SLICE

    def trace(self, on: bool) -> Iterator[tuple[int, int, int]]:
        """Record the chip's trace ports from now on, or not. This takes no cycles.

        Returns the events since the last call, each as `trace_cycle`, `trace_started` and `trace_completed`.
        """
        with self._lock:
            handle, library = self._open_handle(), self._library
            events = ctypes.string_at(library.mm_events(handle), library.mm_event_count(handle) * _EVENT.size)
            library.mm_trace(handle, on)
        return (
            (cycle, int.from_bytes(started, "little"), int.from_bytes(completed, "little"))
            for cycle, started, completed in _EVENT.iter_unpack(events)
        )

    def dram_counts(self) -> DramCounts | None:
        with self._lock:
            if counts := self._library.mm_dram_counts(self._open_handle()):
                return DramCounts(*_DRAM_COUNTS.unpack(ctypes.string_at(counts, _DRAM_COUNTS.size)))
        return None

    def inject_bus_fault(self, start: int, size: int, kind: Literal["slverr", "silent"]) -> None:
        """Fail every burst that touches `size` bytes from `start` of device memory.

        `slverr` answers it with an error. `silent` holds back its answer, and so all those behind it.
        """
        if kind not in ("slverr", "silent"):
            raise ValueError(f"a bus fault is 'slverr' or 'silent', not {kind!r}")
        if not 0 <= start < start + size <= 1 << 32:
            raise ValueError(f"{size} bytes at {start:#x} are not a range of 32-bit addresses")
        with self._lock:
            self._check(self._library.mm_inject_fault(self._open_handle(), start, size, kind == "silent"))

    def clear_bus_faults(self) -> None:
        """End all faults. The answers that were held back then come, late."""
        with self._lock:
            self._library.mm_clear_faults(self._open_handle())

    def close(self) -> None:
        self._finalizer()

    def _open_handle(self) -> c_void_p:
        if not self._handle:
            raise DeviceError("the device is closed")
        return self._handle

    def _clocked(self, function: Any, *arguments: object) -> int:
        with self._lock:
            handle = self._open_handle()
            if self._failure:
                raise DeviceError(f"the simulation has stopped, and only a new device helps: {self._failure}")
            return self._check(function(handle, *arguments))

    def _check(self, result: int) -> int:
        if result < 0:
            self._failure = self._library.mm_error().decode(errors="replace")
            raise DeviceError(self._failure)
        return result

    def _window(self, address: int, size: int) -> memoryview:
        start = self._library.mm_memory(self._open_handle())
        if not 0 <= address <= address + size <= self._memory_bytes:
            raise ValueError(
                f"{size} bytes at {address:#x} lie outside {self._memory_bytes:#x} of device memory"
            )
        memory = (ctypes.c_char * self._memory_bytes).from_address(start)
        return memoryview(memory).cast("B")[address : address + size]


def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ToolchainError(
            f"cannot load the simulator: {error}. Delete {path.parent} to rebuild it"
        ) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def _close(library: ctypes.CDLL, handle: c_void_p, lock: threading.RLock, entry: Entry) -> None:
    with lock, entry:
        simulation, handle.value = handle.value, None
        library.mm_close(simulation)


def _check_register(address: int) -> None:
    if address % 4 or not 0 <= address < 1 << ADDRESS_BITS:
        raise ValueError(
            f"{address:#x} is not a register's address: a multiple of 4 below {1 << ADDRESS_BITS:#x}"
        )


def _check_writable(waves: Path) -> None:
    try:
        waves.open("ab").close()
    except OSError as error:
        raise ConfigError(f"cannot write waves to {waves}: {error.strerror}") from error
