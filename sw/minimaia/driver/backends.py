"""Open a backend, and check that it is the device that the configuration describes."""

import os
from dataclasses import asdict
from pathlib import Path

from minimaia_hw.spec import registers
from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ConfigError
from minimaia_hw.spec.registers import Hub
from minimaia_sim.golden import ModelBackend


def open_backend(backend: str | Backend, config: Config, waves: str | os.PathLike[str] | None) -> Backend:
    if backend == "rtl":
        from minimaia_sim.rtl import RtlBackend

        return RtlBackend(config, waves=None if waves is None else Path(waves))
    if backend != "model" and (isinstance(backend, str) or not hasattr(backend, "read_register")):
        raise ConfigError(f"the backend must be 'rtl' or 'model', not {backend!r}")
    if waves is not None:
        raise ConfigError("only the 'rtl' backend writes waves")
    return ModelBackend(config) if isinstance(backend, str) else backend


def check_identity(backend: Backend, config: Config) -> None:
    if (magic := backend.read_register(Hub.ID.offset)) != registers.MAGIC:
        raise ConfigError(f"this is no minimaia device: ID reads {magic:#010x}, not {registers.MAGIC:#010x}")
    if (version := backend.read_register(Hub.VERSION.offset)) != registers.VERSION:
        raise ConfigError(f"the hardware is version {version}, and this driver needs {registers.VERSION}")
    found = asdict(unpack(registers.Geometry, backend.read_register(Hub.GEOMETRY.offset)))
    found["sram_kib"] = backend.read_register(Hub.SRAM_KIB.offset)
    wrong = [
        f"{name.replace('_', '.', 1)} is {value}, not {int(getattr(config, name))}"
        for name, value in found.items()
        if value != getattr(config, name)
    ]
    if wrong:
        raise ConfigError(f"the device does not match the configuration: its {'; '.join(wrong)}")
