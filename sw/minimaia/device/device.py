"""The device, as users hold it."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Self

from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import DeviceError, ShapeError

from ..driver.backends import open_backend
from ..driver.counters import Counters, read_counters
from ..driver.driver import Driver
from ..driver.health import Health, read_node
from ..driver.mapped_file import Location
from ..program import Program
from ..program.listing import list_unfinished
from ..runtime import Launch, Runtime
from .compiled import Capture, LoadedProgram, capturing, read_program
from .config_file import resolve_config
from .profiler import Profile, profiling
from .self_test import self_test
from .tensors import TensorMaker

lent_device: ContextVar["Device | None"] = ContextVar("lent_device", default=None)
"""While an experiment runs a script, whoever asks for the RTL shares this device, and cannot close it."""


class Job:
    """A program that has been submitted."""

    def __init__(self, runtime: Runtime, launch: Launch) -> None:
        self._runtime, self._launch = runtime, launch

    def wait(self) -> None:
        if not self._launch.finished:
            self._runtime.synchronize()
        if not self._launch.finished:
            raise DeviceError("this program never finished: it was lost in a fault or a reset")


class Device(TensorMaker):
    """One accelerator and its memory. Use it from one thread at a time.

    `config` is a preset's name, the path of a TOML file or a `Config`. `backend` is "rtl", the simulated
    hardware; "model", which gives the same bits sooner but no cycles; "estimate", the model with estimated
    cycles; "serial", a board at `port`, whose `baud` rate is 2,000,000 unless it was built for another;
    "mmap", a chip whose `registers` and `memory` are each a path or (path, offset) to map; or any `Backend`.
    `waves` names an FST file to write.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Config = "tile",
        backend: str | Backend = "rtl",
        *,
        waves: str | os.PathLike[str] | None = None,
        port: str | os.PathLike[str] | None = None,
        baud: int | None = None,
        registers: Location | None = None,
        memory: Location | None = None,
    ) -> None:
        self.config: Config
        if backend == "rtl" and (lent := lent_device.get()):
            self.runtime, self.config, self._borrowed = lent.runtime, lent.config, True
            return
        self._borrowed = False
        opened, self.config = open_backend(
            backend, resolve_config(config), waves, port, baud, registers, memory
        )
        try:
            self.runtime = Runtime(Driver(opened, self.config))
        except BaseException:
            opened.close()
            raise

    def counters(self) -> Counters:
        """Wait for queued work, and read the hardware's counters."""
        self.runtime.synchronize()
        return read_counters(self.runtime.driver.backend, self.config)

    def health(self) -> Health:
        """The errors found so far. It does not wait for queued work, and works after a fault too."""
        driver = self.runtime.driver
        if driver.closed:
            driver.check()
        nodes = (read_node(driver.backend, self.config, node) for node in range(self.config.nodes))
        return Health(tuple(nodes), self.runtime.recomputed_blocks)

    def profile(self) -> AbstractContextManager[Profile]:
        """Record what runs in a `with` block, on `rtl` or `estimate`. Both its ends wait for queued work."""
        return profiling(self.runtime)

    def capture(self) -> AbstractContextManager[Capture]:
        """Record the work of a `with` block, to `save` as a compiled program. Both its ends wait for work."""
        return capturing(self.runtime)

    def load_program(self, path: str | os.PathLike[str]) -> LoadedProgram:
        """A compiled program, as a function from keyword arrays to a dict of arrays."""
        return LoadedProgram(self.runtime, read_program(path, self.config)[0])

    def submit(self, program: Program, *, check_races: bool = True) -> Job:
        """Start `program` once earlier work is complete. Only the model can check for races."""
        if getattr(program, "runtime", None) is not self.runtime:
            raise ShapeError(f"expected a Program made for this device, not {program!r}")
        program.check_tiles()
        launch = program.compile()
        self.runtime.launch(launch, check_races)
        return Job(self.runtime, launch)

    def run(self, program: Program, *, check_races: bool = True) -> None:
        self.submit(program, check_races=check_races).wait()

    def disassemble(self) -> str:
        """The commands that are queued and not known to be complete. It works after a fault too."""
        return list_unfinished(self.runtime.driver)

    def reset(self) -> None:
        """Recover from an error. Tensors keep their contents; those whose work was lost raise when used."""
        self.runtime.reset()

    def self_test(self) -> dict[int, str]:
        """Reset, test every tile in service, and retire those that fail. Tensors keep their contents.

        Returns all the retired tiles, each with its reason. If no tile is left, it raises `DeviceError`.
        """
        return self_test(self.runtime)

    def close(self) -> None:
        """Release the device. Work that nobody waited for is dropped."""
        if not self._borrowed:
            self.runtime.driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
