"""The `rtl` backend: the chip in Verilator, behind a native harness with a memory model."""

from .backend import RtlBackend
from .injectable import InjectableBackend, OutOfCycles, Site

__all__ = ["InjectableBackend", "OutOfCycles", "RtlBackend", "Site"]
