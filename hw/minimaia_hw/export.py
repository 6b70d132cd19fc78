"""The chip as stand-alone Verilog."""

from .chip import Chip
from .spec.config import Config
from .verilog import to_verilog

__all__ = ["LINT_WAIVERS", "TOP", "chip_verilog", "to_verilog"]

TOP = "minimaia"

LINT_WAIVERS = ("DECLFILENAME", "UNUSEDSIGNAL", "PROCASSINIT")
"""Verilator's warnings about one file for all modules, bits that nothing reads, and power-on values."""


def chip_verilog(config: Config, *, initial_values: bool = True) -> str:
    return to_verilog(Chip(config), TOP, initial_values=initial_values)
