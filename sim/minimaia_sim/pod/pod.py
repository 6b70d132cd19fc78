"""Chips that advance in lock step, a cable's latency at a time."""

import math
import os
import re
import signal
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pickle import PickleBuffer
from typing import Any, Literal, cast

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.dram import DramCounts
from minimaia_hw.spec.errors import ConfigError, DeviceError
from minimaia_hw.spec.network import LINK_LATENCY
from minimaia_hw.spec.topology import Impairments, Topology

from .capture import Capture, Frame
from .group import Group, Request
from .ranks import open_groups
from .wiring import Wiring

_LONGEST_LEAD = LINK_LATENCY // 2
"""A chip that is further ahead starts no register access. That leaves the access as long to end."""
_CHIP_CYCLES_A_WAIT = 80_000
"""The driver holds Ctrl-C back for a whole wait, so those of a large pod are shorter."""


class RtlPod:
    """A `PodBackend` of Verilated chips. No bit or cycle depends on the number of `threads` or of ranks.

    What a chip sends in one window cannot arrive before the next, so chips exchange bytes only between
    windows. A register access runs only its own chip: accesses that take the chips in turn overlap in
    simulated time, while a long series to one chip makes all the others run idle.
    """

    def __init__(
        self,
        config: Config,
        topology: Topology,
        impairments: Impairments,
        pcap: str | os.PathLike[str] | None = None,
        threads: int = 0,
    ) -> None:
        for name, needed in ("ports", topology.ports), ("chips", topology.chips):
            if (built := getattr(config, f"network_{name}")) < needed:
                raise ConfigError(
                    f"this {topology.name} needs network.{name} of {needed} or more, not {built}"
                )
        if not isinstance(threads, int) or threads < 0:
            raise ConfigError(f"threads must be a whole number of at least 0, not {threads!r}")
        self._wiring = Wiring(topology, config.network_ports, impairments)
        self._lock = threading.RLock()
        self._now = self._latest = self._counted = 0
        """The cycle of the last exchange; that of the chip furthest ahead; and `cycles` at the exchange."""
        self._clocks = [0] * topology.chips
        self._spans: list[list[tuple[int, int]]] = []
        """By chip, while `busy_spans` is on."""
        self._all_irq = False
        self._failure = ""
        with ExitStack() as stack:
            self._capture = None if pcap is None else Capture(pcap)
            if self._capture:
                stack.callback(self._capture.close)
                self._capture.flush()
                self.tap(self._capture.add)
            stack.callback(self._wiring.tap, math.inf)
            self._groups = open_groups(config, topology.chips, threads, stack)
            self._finalizer = weakref.finalize(self, stack.pop_all().close)
        self.chips = [PodChip(self, group, number) for group in self._groups for number in group.numbers]

    @property
    def cycles(self) -> int:
        """Those in which any chip's `CYCLES` counted. Asking brings the chips to the same time."""
        with self._lock:
            self._catch_up()
            return self._counted

    @property
    def switch_drops(self) -> Counter[str]:
        """Frames that were `"damaged"`, had `"no route"`, or found their output `"full"`."""
        return self._wiring.switch.drops.copy()

    def busy_spans(self, on: bool) -> list[list[tuple[int, int]]]:
        """By chip, the spans of `cycles` that it counted since the last call, if that said to keep them."""
        with self._lock:
            self._catch_up()
            spans, self._spans = self._spans, [[] for _ in self.chips if on]
        return spans

    def switch_bytes(self) -> dict[int, int]:
        """Of the frames that the switch has sent to each chip."""
        return dict(self._wiring.switch.sent)

    def wait(self, cycles: int) -> None:
        """Run until every `irq` is high and no frame is in flight, or for `cycles`, in whole windows."""
        with self._lock:
            end = self._latest + cycles
            with self._step():
                self._advance(self._latest)
            while self._goes_on(end):
                # One step for many windows, since changing a signal's handler is slow.
                with self._step() as interrupts:
                    while not interrupts and self._goes_on(end):
                        self._advance(min(end, self._now + LINK_LATENCY))
            if self._capture:
                self._capture.flush()

    def cut(self, one: int, other: int) -> None:
        """Bytes that are on the cable are lost too. The switch routes round it from now on."""
        with self._lock:
            self._wiring.check_cable(one, other)
            self._catch_up()
            with self._step():
                self._wiring.cut(one, other)

    def inject(self, chip: int, port: int, frame: bytes) -> None:
        """Put a frame, with its FCS and no preamble, on the cable towards a chip. Taps do not see it."""
        with self._lock:
            self._wiring.check_port(chip, port)
            frame = bytes(frame)
            self._catch_up()
            with self._step():
                self._wiring.inject(chip, port, self._now, frame)

    def tap(self, listener: Callable[[Frame], None]) -> None:
        """Call `listener` with each frame that a chip sends from now on, in the order of their starts."""
        self._wiring.taps.append(listener)

    def close(self) -> None:
        with self._lock:
            try:
                if self._capture and self._finalizer.alive and not self._failure:
                    self._catch_up()
            finally:
                self._finalizer()

    def _call(self, group: Group, number: int, method: str, arguments: tuple[Any, ...], clocked: bool) -> Any:
        with self._lock:
            if clocked and self._clocks[number] > self._now + _LONGEST_LEAD:
                self._catch_up()
            with self._step(clocked):
                feeds = self._feeds([number] * clocked)
                group.ask(Request("call", (number, method, arguments), feeds))
                self._clocks[number], result = group.answer()
                self._latest = max(self._latest, self._clocks[number])
        if isinstance(result, Exception):
            raise result
        return result

    def _goes_on(self, end: int) -> bool:
        return self._now < end and (not self._all_irq or self._wiring.is_busy(self._now))

    def _catch_up(self) -> None:
        if self._latest > self._now:
            with self._step():
                self._advance(self._latest)

    def _advance(self, cycle: int) -> None:
        for group in self._groups:
            group.ask(Request("run_until", (cycle,), self._feeds(group.numbers)))
        reports = [report for group in self._groups for report in group.answer()]
        self._now = self._latest = cycle
        self._clocks = [cycle] * len(reports)
        self._all_irq, counted = True, 0
        for number, report in enumerate(reports):
            self._all_irq &= report.irq
            counted |= report.counted
            for chunk in report.sent:
                self._wiring.send(number, *chunk)
        for spans, report in zip(self._spans, reports, strict=False):
            _extend(spans, self._counted, report.counted, counted)
        self._counted += counted.bit_count()
        self._wiring.advance(cycle)

    def _feeds(self, numbers: Iterable[int]) -> dict[int, Any]:
        return {number: feeds for number in numbers if (feeds := self._wiring.feeds.pop(number, None))}

    @contextmanager
    def _step(self, clocked: bool = True) -> Iterator[Sequence[int]]:
        """What must not be left half done. If an error does that, the clocks never run again."""
        if not self._finalizer.alive:
            raise DeviceError("the pod is closed")
        if clocked and self._failure:
            raise DeviceError(f"the simulation has stopped, and only a new pod helps: {self._failure}")
        with _interrupt_afterwards() as interrupts:
            try:
                yield interrupts
            except BaseException as error:
                self._failure = self._failure or str(error) or type(error).__name__
                raise


class PodChip:
    """One chip's `Backend`, wherever it is simulated. See `RtlBackend`."""

    timed = True

    def __init__(self, pod: RtlPod, group: Group, number: int) -> None:
        self._pod, self._group, self._number = pod, group, number

    @property
    def clock_cycles(self) -> int:
        return self._pod._clocks[self._number]

    def read_register(self, address: int) -> int:
        return cast(int, self._call("read_register", address, clocked=True))

    def write_register(self, address: int, value: int) -> None:
        self._call("write_register", address, value, clocked=True)

    def read_memory(self, address: int, size: int) -> bytes:
        return cast(bytes, self._call("read_memory", address, size))

    def write_memory(self, address: int, data: bytes) -> None:
        self._call("write_memory", address, PickleBuffer(memoryview(data).cast("B")))

    def wait(self, cycles: int) -> None:
        self._pod.wait(min(cycles, max(LINK_LATENCY, _CHIP_CYCLES_A_WAIT // len(self._pod.chips))))

    def trace(self, on: bool) -> Iterator[tuple[int, int, int]]:
        return iter(cast(list[tuple[int, int, int]], self._call("trace", on)))

    def dram_counts(self) -> DramCounts | None:
        return cast(DramCounts | None, self._call("dram_counts"))

    def inject_bus_fault(self, start: int, size: int, kind: Literal["slverr", "silent"]) -> None:
        self._call("inject_bus_fault", start, size, kind)

    def clear_bus_faults(self) -> None:
        self._call("clear_bus_faults")

    def close(self) -> None:
        """The chip lasts as long as its pod."""

    def _call(self, method: str, *arguments: Any, clocked: bool = False) -> Any:
        return self._pod._call(self._group, self._number, method, arguments, clocked)


def _extend(spans: list[tuple[int, int]], first: int, own: int, anyone: int) -> None:
    """`own` and `anyone` have a byte for each cycle of a window: 1 if this chip, or any chip, counted it."""
    counted = (own + anyone).to_bytes((anyone.bit_length() + 7) // 8).replace(b"\0", b"")
    for run in re.finditer(b"\2+", counted):
        start, end = first + run.start(), first + run.end()
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))


@contextmanager
def _interrupt_afterwards() -> Iterator[Sequence[int]]:
    """Call whatever handles Ctrl-C only once the block has ended. Yields the signals that wait for that."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield ()
        return
    held: list[int] = []
    try:
        signal.signal(signal.SIGINT, lambda number, _: held.append(number))
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
        for number in held:
            signal.raise_signal(number)
