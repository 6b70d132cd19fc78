"""minimaia: a scaled-down, synthesisable model of the Maia AI accelerator.

The names here, `minimaia.ops`, `minimaia.collectives`, `minimaia.vector` and `minimaia.torch` are public.
Every other module is internal.
"""

from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import (
    ConfigError,
    DeadlockError,
    DeviceError,
    Error,
    OutOfMemoryError,
    RaceError,
    ShapeError,
    ToolchainError,
)

from . import collectives, ops, vector
from .base.files import FileError
from .device import Device
from .pod import Pod
from .program import Program
from .runtime import Tensor

__all__ = [
    "Backend",
    "Config",
    "ConfigError",
    "DeadlockError",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "OutOfMemoryError",
    "Pod",
    "Program",
    "RaceError",
    "ShapeError",
    "Tensor",
    "ToolchainError",
    "collectives",
    "ops",
    "vector",
]
