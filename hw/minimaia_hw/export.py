"""The chip as stand-alone Verilog."""

from .chip import NODES, Chip
from .hub.axi import ATTRIBUTES
from .spec.config import Config
from .verilog import to_verilog

__all__ = ["LINT_WAIVERS", "TOP", "chip_verilog", "node_verilog", "to_verilog"]

TOP = "minimaia"

LINT_WAIVERS = ("DECLFILENAME", "UNUSEDSIGNAL", "PROCASSINIT")
"""Verilator's warnings about one file for all modules, bits that nothing reads, and power-on values."""

_OPTIONAL_PORTS = "".join(
    [
        "\n// An instance may leave these outputs out, which would otherwise stop Verilator.\n",
        "`ifdef VERILATOR\n`verilator_config\n",
        *(f'lint_off -rule PINMISSING -file "*" -match "*\'{name}\'*"\n' for name in ATTRIBUTES),
        "`verilog\n`endif\n",
    ]
)


def chip_verilog(config: Config, *, initial_values: bool = True, with_nodes: bool = True) -> str:
    """A mesh's starts with the `node_verilog` of each of its `NODES`, unless it is not to be `with_nodes`."""
    chip = to_verilog(Chip(config), TOP, initial_values=initial_values, without=() if with_nodes else NODES)
    return chip + _OPTIONAL_PORTS


def node_verilog(config: Config, kind: str, *, initial_values: bool = True) -> str:
    """It is the same for every mesh of the same tiles."""
    return to_verilog(NODES[kind](config), f"{TOP}_{kind}", initial_values=initial_values)
