"""Open a backend, and check that it is the device that the configuration describes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from minimaia_hw.boards.protocol import DEFAULT_BAUD
from minimaia_hw.spec import registers
from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.config import PRESETS, Config
from minimaia_hw.spec.errors import ConfigError
from minimaia_hw.spec.registers import Feature, Hub
from minimaia_sim.golden import ModelBackend

from ..timing.backend import EstimateBackend
from .mapped_file import Location
from .mmap_backend import MmapBackend
from .serial_backend import SerialBackend


@dataclass
class Board:
    config_name: str
    config: Config
    port: str
    baud: int | None
    asked_for: bool = False


_stand_ins: list[Board] = []


@contextmanager
def rtl_replaced_by(board: Board) -> Iterator[None]:
    """In this block, whoever asks for the RTL gets the board, and is told so."""
    _stand_ins.append(board)
    try:
        yield
    finally:
        _stand_ins.pop()


def open_backend(
    backend: str | Backend,
    config: Config,
    waves: str | os.PathLike[str] | None,
    port: str | os.PathLike[str] | None,
    baud: int | None,
    register_file: Location | None = None,
    memory_file: Location | None = None,
) -> tuple[Backend, Config]:
    """The configuration is the one that was asked for, unless a board stands in for the RTL."""
    if backend not in ("rtl", "model", "estimate", "serial", "mmap") and not hasattr(
        backend, "read_register"
    ):
        raise ConfigError(
            f"the backend must be 'mmap', 'serial', 'estimate', 'rtl' or 'model', not {backend!r}"
        )
    if backend != "mmap" and (register_file is not None or memory_file is not None):
        raise ConfigError("only the 'mmap' backend has files for registers and memory")
    if backend != "serial" and (port is not None or baud is not None):
        raise ConfigError("only the 'serial' backend has a port and a baud rate")
    if backend == "rtl" and _stand_ins:
        board = _stand_ins[-1]
        board.asked_for = True
        backend, name, config, port, baud = "serial", board.config_name, board.config, board.port, board.baud
        print(
            f"minimaia: the board on {port}, with the configuration {name}, replaces the RTL", file=sys.stderr
        )

    if backend == "rtl":
        from minimaia_sim.rtl import RtlBackend

        return RtlBackend(config, waves=None if waves is None else Path(waves)), config
    if waves is not None:
        raise ConfigError("only the 'rtl' backend writes waves")
    if backend == "serial":
        if port is None:
            raise ConfigError("the 'serial' backend needs a port, such as /dev/ttyUSB0")
        return SerialBackend(port, DEFAULT_BAUD if baud is None else baud), config
    if backend == "mmap":
        if register_file is None or memory_file is None:
            raise ConfigError(
                "the 'mmap' backend needs files for registers and memory, such as /dev/uio0 and /dev/udmabuf0"
            )
        return MmapBackend(config, register_file, memory_file), config
    if backend == "estimate":
        return EstimateBackend(config), config
    return ModelBackend(config) if isinstance(backend, str) else backend, config


def check_identity(backend: Backend, config: Config) -> None:
    if (magic := backend.read_register(Hub.ID.offset)) != registers.MAGIC:
        raise ConfigError(f"this is no minimaia device: ID reads {magic:#010x}, not {registers.MAGIC:#010x}")
    if (version := backend.read_register(Hub.VERSION.offset)) != registers.VERSION:
        raise ConfigError(f"the hardware is version {version}, and this driver needs {registers.VERSION}")
    found = asdict(unpack(registers.Geometry, backend.read_register(Hub.GEOMETRY.offset)))
    found["sram_kib"] = backend.read_register(Hub.SRAM_KIB.offset)
    # Hardware from before this register reads 0 there.
    found["dma_in_flight"] = backend.read_register(Hub.DMA_IN_FLIGHT.offset) or 64
    found["network_ports"] = backend.read_register(Hub.NETWORK_PORTS.offset)
    if config.network_ports and found["network_ports"]:
        found["network_chips"] = backend.read_register(Hub.NETWORK_CHIPS.offset)
    if config.has_mesh and (found["mesh_rows"] * found["mesh_cols"] > 1 or found["network_ports"]):
        found["l2_kib"] = backend.read_register(Hub.L2_KIB.offset)
    wrong = [
        f"{name.replace('_', '.', 1)} is {value}, not {int(getattr(config, name))}"
        for name, value in found.items()
        if value != getattr(config, name)
    ]
    if wrong:
        presets = [name for name, sizes in PRESETS.items() if found.items() <= asdict(sizes).items()]
        hint = f". It is the preset {presets[0]!r}" if presets else ""
        raise ConfigError(f"the device does not match the configuration: its {'; '.join(wrong)}{hint}")
    if address := config.memory_address:
        if isinstance(backend, SerialBackend):
            raise ConfigError(f"the board's memory is at 0, so memory.address must be 0, not {address:#x}")
        if not backend.read_register(Hub.FEATURES.offset) & Feature.MEMORY_BASE:
            raise ConfigError(
                f"this hardware has no MEMORY_BASE register, so memory.address must be 0, not {address:#x}. "
                "Export it again with this release"
            )
