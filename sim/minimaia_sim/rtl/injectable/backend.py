"""The `rtl` backend, with a way into the chip's state."""

import ctypes
from collections.abc import Callable, Mapping
from ctypes import c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path
from typing import Any

from minimaia_hw.spec.config import Config

from .. import build
from ..backend import RtlBackend
from .sites import Site, find_sites

_HERE = Path(__file__).parent
_FLIP = 2
_ACTION = ctypes.CFUNCTYPE(None)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "mm_add_fault": (c_int64, c_void_p, c_char_p, c_char_p, c_uint32, c_uint32, c_int, c_int64),
    "mm_call_at": (None, c_void_p, c_int64, _ACTION),
    "mm_injector_cycle": (c_int64, c_void_p),
    "mm_working": (ctypes.POINTER(c_int64), c_void_p),
    "mm_working_count": (c_uint64, c_void_p),
}


class OutOfCycles(BaseException):
    """The clock has passed `cycle_limit`. No handler of a workload's own errors should catch this."""


class InjectableBackend(RtlBackend):
    """Without a fault, it gives the bits and cycles of `RtlBackend`.

    A fault at `cycle` strikes just after the edge that brings `clock_cycles` there; by default, now.
    """

    _harness = build.Harness(
        "simulator for fault injection",
        (_HERE / "injector.h", _HERE / "exports.h", _HERE / "public.vlt"),
        ("INJECTABLE",),
    )

    def __init__(self, config: Config, *, waves: Path | None = None, seed: int | None = None) -> None:
        super().__init__(config, waves=waves, seed=seed)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments
        self.cycle_limit: int | None = None
        """Past it, whatever would run the clock raises `OutOfCycles`."""
        self._callback: object = None
        self._raised: list[BaseException] = []

    @cached_property
    def sites(self) -> Mapping[str, Site]:
        """Every register and RAM of the chip, by name and in the order of the names."""
        return {site.name: site for site in self._variables}

    @cached_property
    def _variables(self) -> Mapping[Site, str]:
        return find_sites((self._directory / build.VERILOG).read_text())

    @property
    def clock_cycles(self) -> int:
        # The harness's own count is one behind while an action of `call_at` runs.
        with self._lock:
            return int(self._library.mm_injector_cycle(self._open_handle()))

    @property
    def stopped(self) -> str:
        """Why the harness has given up on the chip; empty if it has not."""
        return self._failure

    def working(self) -> list[range]:
        """The cycles so far in which the device was not idle."""
        with self._lock:
            handle = self._open_handle()
            ends = self._library.mm_working(handle)[: self._library.mm_working_count(handle)]
        return [range(start, stop) for start, stop in zip(ends[::2], ends[1::2], strict=True)]

    def flip(self, site: Site | str, *bits: int, row: int = 0, cycle: int | None = None) -> None:
        """Invert `bits` of a register, or of a RAM's `row`, once."""
        if not bits or len(set(bits)) < len(bits):
            raise ValueError(f"a flip needs one or more different bits, not {bits}")
        self._add(site, bits, row, _FLIP, cycle)

    def stick(
        self, site: Site | str, bit: int, value: int, *, row: int = 0, cycle: int | None = None
    ) -> None:
        """Hold a bit at `value` for good: no write and no reset changes it."""
        if value not in (0, 1):
            raise ValueError(f"a bit sticks at 0 or 1, not {value!r}")
        self._add(site, (bit,), row, int(value), cycle)

    def call_at(self, cycle: int, action: Callable[[], None]) -> None:
        """Call `action` at a later `cycle`, in place of any other that is waiting.

        It may add faults, call this again and fork, but not run the clock.
        """
        if cycle <= self.clock_cycles:
            raise ValueError(f"cycle {cycle} is not in the future: the clock is at {self.clock_cycles}")
        raised = self._raised

        def guarded() -> None:
            _keep_alive = callback  # The action may replace this callback while it runs.
            try:
                action()
            except BaseException as error:  # It cannot pass through C++.
                raised.append(error)

        with self._lock:
            self._callback = callback = _ACTION(guarded)
            self._library.mm_call_at(self._open_handle(), cycle, callback)

    def _add(self, site: Site | str, bits: tuple[int, ...], row: int, effect: int, cycle: int | None) -> None:
        name = site if isinstance(site, str) else site.name
        if name not in self.sites:
            raise ValueError(f"the chip has no register or RAM {name!r}")
        site = self.sites[name]
        if not 0 <= row < site.depth or not all(0 <= bit < site.width for bit in bits):
            raise ValueError(f"{site.name} is {site.depth} x {site.width} bits: no row {row}, bits {bits}")
        scope, _, name = f"top.chip.{self._variables[site]}".rpartition(".")
        with self._lock:
            handle, now = self._open_handle(), self.clock_cycles
            if cycle is not None and cycle < now:
                raise ValueError(f"cycle {cycle} has passed: the clock is at {now}")
            for bit in bits:
                place = (scope.encode(), name.encode(), row, bit)
                self._check(self._library.mm_add_fault(handle, *place, effect, cycle or now))

    def _clocked(self, function: Any, *arguments: object) -> int:
        if self.cycle_limit is not None and self.clock_cycles > self.cycle_limit:
            raise OutOfCycles
        result = super()._clocked(function, *arguments)
        if self._raised:
            raise self._raised.pop()
        return result
