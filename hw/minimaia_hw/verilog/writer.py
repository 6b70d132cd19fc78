"""A component and all within it, as one Verilog file."""

import gc
import re
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from amaranth import Elaboratable, Fragment, Signal
from amaranth.lib import wiring

from ..parts.repeated import flat_ports, repeated_blocks
from ..parts.reset import CLOCK_GATE
from .memories import MemoryModule
from .module import ModuleWriter
from .names import Names
from .ports import Instance, module_text

Ports = Mapping[str, tuple[Signal, str | None]]

_GATE = """\
module {} (
  input wire clock,
  input wire awake,
  output wire gated
);
`ifdef MINIMAIA_GATE_CLOCKS
  // Idle blocks cost a simulator nothing. `awake` changes only while `clock` is high, so there is no glitch.
  assign gated = clock | ~awake;
`else
  assign gated = clock;
`endif
endmodule
"""


def to_verilog(
    component: wiring.Component, name: str, *, initial_values: bool = True, without: Collection[str] = ()
) -> str:
    """A module `name` with `clk`, `rst`, and the component's ports under names such as `m_axi_rdata`.

    Without `initial_values` nothing has one, which lets a simulator show a missing reset. Each kind of
    `Repeated` block comes first, just as it is written by itself under the name `<name>_<kind>`, unless the
    text is to be `without` that kind.
    """
    ports = {
        port: (signal, "input" if is_input else "output")
        for port, (signal, is_input) in flat_ports(component).items()
    }
    return with_ports(component, name, ports, initial_values=initial_values, without=without)


def with_ports(
    design: Elaboratable, name: str, ports: Ports, *, initial_values: bool, without: Collection[str] = ()
) -> str:
    """The same for a design with no signature. A port with no direction is an output if it is driven."""
    # A netlist is millions of objects and no garbage, which the collector would scan over and over.
    collecting = gc.isenabled()
    gc.disable()
    try:
        fragment = Fragment.get(design, None)
        blocks = {instance.kind: instance.block for instance in repeated_blocks(fragment)}
        repeated = {kind: f"{name}_{kind}" for kind in blocks}
        texts = [
            to_verilog(block, repeated[kind], initial_values=initial_values)
            for kind, block in blocks.items()
            if kind not in without
        ]
        netlist = _netlist(fragment, name, ports)
        if any(getattr(cell, "type", None) == CLOCK_GATE for cell in netlist.cells):
            repeated[CLOCK_GATE] = f"{name}_{CLOCK_GATE}"
            texts.append(_GATE.format(repeated[CLOCK_GATE]))
        texts += _modules(netlist, name, repeated, initial_values)
    finally:
        if collecting:
            gc.enable()
    return "\n".join(texts)


def _netlist(fragment: Fragment, name: str, ports: Ports) -> Any:
    """Amaranth's `build_netlist`, less its slow search for combinational loops. Lint finds those."""
    internals = import_module("amaranth.hdl._ir")
    directed = {port: (signal, way and internals.PortDirection(way)) for port, (signal, way) in ports.items()}
    netlist = import_module("amaranth.hdl._nir").Netlist()
    internals._emit_netlist(netlist, fragment.prepare(ports=directed, hierarchy=(name,)))
    netlist.resolve_all_nets()
    internals._compute_net_flows(netlist)
    internals._compute_ports(netlist)
    return netlist


def _modules(netlist: Any, name: str, repeated: Mapping[str, str], initial_values: bool) -> list[str]:
    """The text of each distinct module, every one after those that it holds."""
    written: dict[str, str] = {}
    memories: dict[str, str] = {}
    names = Names()
    for module_name in repeated.values():
        names.reserve(module_name)

    def name_memory(memory: MemoryModule) -> str:
        text = module_text(memory.ports, memory.body(initial_values=initial_values))
        if text not in memories:
            memories[text] = names.fresh(name, memory.name)
        return memories[text]

    def write(index: int) -> Instance:
        module = netlist.modules[index]
        inner = [write(child) for child in module.submodules if _holds_cells(netlist, child)]
        writer = ModuleWriter(netlist, index, inner, repeated, name_memory)
        text = writer.text(initial_values=initial_values)
        if text not in written:
            written[text] = names.fresh(name, re.sub(r"\d", "", module.name[-1])) if index else name
        return Instance(written[text], module.name[-1], writer.ports)

    write(0)
    return [
        *(f"`ifndef EXTERNAL_{module}\nmodule {module}{text}`endif\n" for text, module in memories.items()),
        *(f"module {module}{text}" for text, module in written.items()),
    ]


def _holds_cells(netlist: Any, index: int) -> bool:
    module = netlist.modules[index]
    return bool(module.cells) or any(_holds_cells(netlist, child) for child in module.submodules)
