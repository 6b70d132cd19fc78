"""The `rtl` backend: the chip in Verilator, behind a native harness with a memory model."""

from .backend import RtlBackend

__all__ = ["RtlBackend"]
