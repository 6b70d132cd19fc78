"""A board in Verilator, behind a pseudo-terminal."""

from .terminal import SimulatedBoard

__all__ = ["SimulatedBoard"]
