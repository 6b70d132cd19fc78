"""A component and all within it, as one Verilog file."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from amaranth import Elaboratable, Fragment, Signal, Value
from amaranth.lib import wiring

from .module import Instance, ModuleWriter
from .names import Names


def to_verilog(component: wiring.Component, name: str, *, initial_values: bool = True) -> str:
    """A module `name` with `clk`, `rst`, and the component's ports under names such as `m_axi_rdata`.

    Without `initial_values`, only ROMs have any, which lets a simulator show a missing reset.
    """
    ports = {}
    for path, member, port in component.signature.flatten(component):
        # A stream that is always ready has a constant there, which is no port.
        if isinstance(signal := Value.cast(port), Signal):
            ports["_".join(map(str, path))] = signal, "input" if member.flow == wiring.In else "output"
    return with_ports(component, name, ports, initial_values=initial_values)


def with_ports(
    design: Elaboratable, name: str, ports: Mapping[str, tuple[Signal, str | None]], *, initial_values: bool
) -> str:
    """The same for a design with no signature. A port with no direction is an output if it is driven."""
    internals = import_module("amaranth.hdl._ir")
    directed = {port: (signal, way and internals.PortDirection(way)) for port, (signal, way) in ports.items()}
    netlist = internals.build_netlist(Fragment.get(design, None), directed, name=name)
    written: dict[str, str] = {}
    module_names = Names()

    def write(index: int) -> Instance:
        module = netlist.modules[index]
        inner = [write(child) for child in module.submodules if _holds_cells(netlist, child)]
        writer = ModuleWriter(netlist, index, inner)
        text = writer.text(initial_values=initial_values)
        if text not in written:
            written[text] = module_names.fresh(name, re.sub(r"\d", "", module.name[-1])) if index else name
        return Instance(written[text], module.name[-1], writer.ports)

    write(0)
    return "\n".join(f"module {module}{text}" for text, module in written.items())


def _holds_cells(netlist: Any, index: int) -> bool:
    module = netlist.modules[index]
    return bool(module.cells) or any(_holds_cells(netlist, child) for child in module.submodules)
