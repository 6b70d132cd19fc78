"""Carrying a proof from a narrow block over to a wide one.

Buffers, merges and routers move most bits of a payload without looking at them, and a solver's time grows
with the square of their number. So the solver gets a twin with one such bit. Here the wide block's Verilog is
shown to be that twin, cell for cell: once for its control logic, and once more for each bit that it moves.
"""

import json
from collections import ChainMap

from amaranth import Value
from amaranth.lib import data

from minimaia_hw.verilog import to_verilog

from .harness import ports_of
from .tools import folder_for, yosys

_LOOKED_AT = ("nodes", "tail", "expects")
_FLATTEN = "hierarchy -top block", "proc -norom", "flatten -noscopeinfo", "opt_clean -purge", "memory_collect"
_BITWISE = {"$mux": ("A", "B"), "$dff": ("D",)}


class LaneError(AssertionError):
    pass


def check_lanes(pairs):
    """Check a dict of named pairs: a block, and its narrow twin."""
    folders, script = {}, []
    for name, blocks in pairs.items():
        folders[name] = folder_for(name)
        for stem, block in zip(("wide", "narrow"), blocks, strict=True):
            (folders[name] / f"{stem}.v").write_text(to_verilog(block, "block", initial_values=False))
            script += ["design -reset", f"read_verilog {name}/{stem}.v", *_FLATTEN]
            script += [f"write_json {name}/{stem}.json"]
    yosys(script, f"{next(iter(pairs))}/netlists.ys")

    for name, (wide_block, twin) in pairs.items():
        wide = _Netlist(_cargo(wide_block, twin), folders[name] / "wide.json")
        narrow = _Netlist(_cargo(twin, twin), folders[name] / "narrow.json")
        if wide.control != narrow.control:
            raise LaneError(f"{name}: the control logic differs from its twin's, or looks at the payload")
        assert narrow.width == 1
        lane = narrow.lane(0)
        for index in range(wide.width):
            if wide.lane(index) != lane:
                raise LaneError(f"{name}: bit {index} of the payload is not moved as the twin's is")


def _cargo(block, twin):
    """For each bit that the twin only moves, the port and the places in it that it stands for.

    The twin's field `cargo` stands for all the fields that it lacks.
    """
    ports = ports_of(block)
    for name, (narrow, _) in ports_of(twin).items():
        if not name.endswith("payload"):
            continue
        wide = ports[name][0]
        if not isinstance(narrow, data.View):
            yield name, range(len(Value.cast(wide)))
            continue
        runs = {key: [] for key, _ in narrow.shape()}
        for key, field in wide.shape():
            runs[key if key in runs else "cargo"] += range(field.offset, field.offset + field.width)
        yield from ((name, places) for key, places in runs.items() if key not in _LOOKED_AT)


class _Netlist:
    """Describes all that some ports depend on, through registers too. Equal descriptions are equal circuits.

    Nodes are numbered as a walk from the outputs meets them, so no name or bit position takes part.
    """

    def __init__(self, cargo, path):
        module = json.loads(path.read_text())["modules"]["block"]
        self._ports, self._cells = module["ports"], module["cells"]
        self._drivers = {
            net: (name, port, place)
            for name, cell in self._cells.items()
            for port, nets in cell["connections"].items()
            if cell["port_directions"][port] == "output"
            for place, net in enumerate(nets)
        }
        self._cargo = list(cargo)
        self.width = max(len(places) for _, places in self._cargo)
        moved = {(name, place) for name, places in self._cargo for place in places}
        control = [
            (name, net)
            for name, port in sorted(self._ports.items())
            for place, net in enumerate(port["bits"])
            if (name, place) not in moved
        ]
        self._control_numbers = {}
        self.control = self._describe(control, self._control_numbers)

    def lane(self, index):
        """A run that is shorter than `index` takes part with its last bit."""
        bits = [
            (name, self._ports[name]["bits"][places[min(index, len(places) - 1)]])
            for name, places in self._cargo
        ]
        return self._describe(bits, ChainMap({}, self._control_numbers))

    def _describe(self, bits, numbers):
        met, first = [], len(numbers)

        def number(node):
            if node not in numbers:
                numbers[node] = first + len(met)
                met.append(node)
            return numbers[node]

        description = [(name, self._ports[name]["direction"], number(net)) for name, net in bits]
        for node in met:  # It grows as we go.
            kind, operands = self._node(node)
            description.append((kind, [number(operand) for operand in operands]))
        return description

    def _node(self, node):
        """What a node is, and what it reads. It is a net, a constant, a whole cell or one column of a RAM."""
        if isinstance(node, tuple):
            name, column = node
            cell = self._cells[name]
            inputs = {
                p: nets
                for p, nets in sorted(cell["connections"].items())
                if cell["port_directions"][p] == "input"
            }
            parameters = dict(cell["parameters"])
            if column is not None:
                width = int(parameters.pop("WIDTH"), 2)
                inputs |= {port: inputs[port][column::width] for port in ("WR_DATA", "WR_EN")}
                for key in "INIT", "RD_INIT_VALUE", "RD_ARST_VALUE", "RD_SRST_VALUE":
                    parameters[key] = parameters[key][::-1][column::width]
            shape = {port: len(nets) for port, nets in inputs.items()}
            return (cell["type"], parameters, shape), [net for nets in inputs.values() for net in nets]
        if node not in self._drivers:
            return node if isinstance(node, str) else "input", []
        name, port, place = self._drivers[node]
        cell = self._cells[name]
        kind, connections = cell["type"], cell["connections"]
        if kind in _BITWISE:
            shared = connections["S" if kind == "$mux" else "CLK"]
            edge = cell["parameters"].get("CLK_POLARITY")
            return (kind, edge), [*shared, *(connections[each][place] for each in _BITWISE[kind])]
        if kind == "$mem_v2":
            reader, column = divmod(place, int(cell["parameters"]["WIDTH"], 2))
            return (port, reader), [(name, column)]
        return (port, place), [(name, None)]
