"""The chips of a pod that one process simulates."""

import ctypes
import struct
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from ctypes import c_char_p, c_int, c_int64, c_uint64, c_void_p
from typing import Any, NamedTuple, Protocol

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import DeviceError, Error

from ..rtl import RtlBackend
from .wiring import Feed

_CHUNK = struct.Struct("QIHH")
_ARGUMENTS = {
    "mm_run_until": (c_uint64,),
    "mm_play": (c_int, c_uint64, c_char_p, c_uint64),
    "mm_unplug": (c_int,),
    "mm_collect": (c_void_p,),
}


class Report(NamedTuple):
    """What a chip did since its last report."""

    irq: bool
    counted: int
    """A set bit for each cycle that its `CYCLES` counted, in the same place for all chips."""
    sent: list[tuple[int, int, bytes, bool]]
    """Chunks: the port, the first cycle, the bytes, and whether they end a frame."""


class CabledChip(RtlBackend):
    """A chip whose Ethernet pins can be played into and recorded."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, threads=1)
        for name, arguments in _ARGUMENTS.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = c_int64, (c_void_p, *arguments)
        self._reported = 0
        self.run_until(0)  # Starts the recording.

    def feed(self, port: int, cycle: int, data: bytes | None) -> None:
        """See `Feed`. It is an error if the cycle has passed, or is taken by earlier bytes."""
        if data is None:
            self._clocked(self._library.mm_unplug, port)
        else:
            self._clocked(self._library.mm_play, port, cycle, data, len(data))

    def run_until(self, cycle: int) -> Report:
        """`cycle` is the one that `clock_cycles` will show. It may not have passed."""
        start = c_void_p()
        with self._lock:
            irq = self._clocked(self._library.mm_run_until, cycle)
            size = self._clocked(self._library.mm_collect, ctypes.byref(start))
            record = ctypes.string_at(start, size)
        offset, self._reported = cycle - self._reported, cycle
        report = Report(bool(irq), int.from_bytes(record[:offset]), [])
        while offset < len(record):
            first, size, port, last = _CHUNK.unpack_from(record, offset)
            offset += _CHUNK.size + size
            report.sent.append((port, first, record[offset - size : offset], bool(last)))
        return report


class Request(NamedTuple):
    """A method of `Chips` with its arguments, and what its chips are fed first."""

    method: str
    arguments: tuple[Any, ...] = ()
    feeds: Mapping[int, Sequence[Feed]] = {}


class Group(Protocol):
    """Chips in this process or on another rank. Groups that were all asked work at the same time."""

    numbers: range

    def ask(self, request: Request) -> None: ...

    def answer(self) -> Any:
        """The result of the last request."""

    def close(self) -> None: ...


class Chips:
    """A `Group` in this process, on up to so many `threads`. It works when its answer is wanted."""

    def __init__(self, config: Config, numbers: range, threads: int) -> None:
        self.numbers = numbers
        self._helpers = min(threads, len(numbers)) - 1
        with ExitStack() as stack:
            self._chips: dict[int, CabledChip] = {}
            for number in numbers:
                self._chips[number] = CabledChip(config)
                stack.callback(self._chips[number].close)
            self._pool = stack.enter_context(ThreadPoolExecutor(max(1, self._helpers), "minimaia-pod"))
            self._opened = stack.pop_all()

    def ask(self, request: Request) -> None:
        self._request = request

    def answer(self) -> Any:
        method, arguments, feeds = self._request
        del self._request  # It may hold a large array.
        for number, runs in feeds.items():
            for run in runs:
                self._chips[number].feed(*run)
        return getattr(self, method)(*arguments)

    def close(self) -> None:
        self._opened.close()

    def call(self, number: int, method: str, arguments: tuple[Any, ...]) -> tuple[int, Any]:
        """A method of one chip. Returns its `clock_cycles` afterwards, and the result or the refusal."""
        chip = self._chips[number]
        try:
            result = getattr(chip, method)(*arguments)
        except (Error, ValueError, TypeError) as error:
            result = error
        return chip.clock_cycles, list(result) if isinstance(result, Iterator) else result

    def run_until(self, cycle: int) -> list[Report]:
        """Each thread, this one too, takes the next chip that is left, until it finds None."""
        left = deque([*self.numbers, *[None] * (self._helpers + 1)])
        reports: dict[int, Report] = {}
        failures: dict[int, DeviceError] = {}

        def work() -> None:
            for number in iter(left.popleft, None):
                try:
                    reports[number] = self._chips[number].run_until(cycle)
                except DeviceError as error:
                    failures[number] = error

        helpers: list[Future[None]] = []
        with suppress(RuntimeError):  # A process that is ending starts no threads.
            helpers.extend(self._pool.submit(work) for _ in range(self._helpers))
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        if failures:
            raise DeviceError(f"chip {min(failures)}: {failures[min(failures)]}")
        return [reports[number] for number in self.numbers]
