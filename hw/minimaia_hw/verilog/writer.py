"""A component and all within it, as one Verilog file."""

import gc
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from amaranth import Elaboratable, Fragment, Signal
from amaranth.lib import wiring

from ..parts.repeated import Library, flat_ports
from .module import Instance, ModuleWriter
from .names import Names

Ports = Mapping[str, tuple[Signal, str | None]]


def to_verilog(component: wiring.Component, name: str, *, initial_values: bool = True) -> str:
    """A module `name` with `clk`, `rst`, and the component's ports under names such as `m_axi_rdata`.

    Without `initial_values`, only ROMs have any, which lets a simulator show a missing reset.
    """
    return with_ports(component, name, _directed(component), initial_values=initial_values)


def with_ports(design: Elaboratable, name: str, ports: Ports, *, initial_values: bool) -> str:
    """The same for a design with no signature. A port with no direction is an output if it is driven."""
    file = _File(name, initial_values)
    # A netlist is millions of objects and no garbage, which the collector would scan over and over.
    collecting = gc.isenabled()
    gc.disable()
    try:
        file.add(design, name, ports)
    finally:
        if collecting:
            gc.enable()
    return "\n".join(f"module {module}{text}" for text, module in file.written.items())


def _directed(component: wiring.Component) -> Ports:
    return {
        name: (signal, "input" if is_input else "output")
        for name, (signal, is_input) in flat_ports(component).items()
    }


class _File:
    def __init__(self, prefix: str, initial_values: bool) -> None:
        self.written: dict[str, str] = {}
        """The name of each module, by its text."""
        self._prefix, self._initial_values, self._names = prefix, initial_values, Names()

    def add(self, design: Elaboratable, name: str, ports: Ports) -> None:
        internals, library = import_module("amaranth.hdl._ir"), Library()
        directed = {
            port: (signal, way and internals.PortDirection(way)) for port, (signal, way) in ports.items()
        }
        netlist = internals.build_netlist(Fragment.get(design, library), directed, name=name)
        repeated = {kind: self._names.fresh(self._prefix, kind) for kind in library}
        for kind, block in library.items():
            self.add(block, repeated[kind], _directed(block))

        def write(index: int) -> Instance:
            module = netlist.modules[index]
            inner = [write(child) for child in module.submodules if _holds_cells(netlist, child)]
            writer = ModuleWriter(netlist, index, inner, repeated)
            text = writer.text(initial_values=self._initial_values)
            if text not in self.written:
                hint = re.sub(r"\d", "", module.name[-1])
                self.written[text] = self._names.fresh(self._prefix, hint) if index else name
            return Instance(self.written[text], module.name[-1], writer.ports)

        write(0)


def _holds_cells(netlist: Any, index: int) -> bool:
    module = netlist.modules[index]
    return bool(module.cells) or any(_holds_cells(netlist, child) for child in module.submodules)
