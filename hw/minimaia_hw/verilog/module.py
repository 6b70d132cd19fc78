"""One module of the netlist, as Verilog."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .logic import Cell, Logic, Nets, kind, outputs
from .memories import MemoryModule, memory_modules
from .names import Names, concatenation, size
from .ports import Instance, Port, module_text
from .process import Block
from .schedule import Schedule

_LOGIC = ("Top", "Operator", "Part", "Matches", "PriorityMatch", "AssignmentList")
_MEMORY_PORTS = ("SyncReadPort", "AsyncReadPort", "SyncWritePort")


def _repeated(module: str, number: int, cell: Cell) -> Instance:
    ports = [Port(name, tuple(nets), True) for name, nets in cell.ports_i.items()]
    for name, (start, width) in cell.ports_o.items():
        ports.append(Port(name, outputs(number, start + width)[start:], False))
    return Instance(module, cell.name, [port for port in ports if port.nets])


class ModuleWriter:
    def __init__(
        self,
        netlist: Any,
        index: int,
        instances: list[Instance],
        repeated: Mapping[str, str],
        name_memory: Callable[[MemoryModule], str],
    ) -> None:
        """`repeated` has the module for each kind of `Repeated` block, and `name_memory` gives a memory's."""
        self._netlist, self._module, self._instances = netlist, netlist.modules[index], instances.copy()
        self._cells: dict[int, Cell] = {number: netlist.cells[number] for number in self._module.cells}
        for number, cell in self._of_kind("Instance").items():
            if cell.type in repeated:
                self._instances.append(_repeated(repeated[cell.type], number, self._cells.pop(number)))
        for number, memory in self._of_kind("Memory").items():
            accesses = {n: port for n, port in self._of_kind(*_MEMORY_PORTS).items() if port.memory == number}
            for each in memory_modules(memory, accesses):
                self._instances.append(Instance(name_memory(each), memory.name, each.ports, prefix="m"))
            for cell_number in (number, *accesses):
                del self._cells[cell_number]
        self._names = Names()
        if unknown := {kind(cell) for cell in self._cells.values()} - {*_LOGIC, "FlipFlop"}:
            raise ValueError(f"the Verilog writer has no {', '.join(sorted(unknown))} cells")

        self._signals = [
            (tuple(netlist.signals[signal]), name) for signal, name in self._module.signal_names.items()
        ]
        self._hints = dict(reversed(self._signals))
        self.ports = list(self._ports(is_top=index == 0))
        self._schedule = Schedule(Logic(netlist.cells), self._cells, self._needed_outside(), self._hints)

    def _spell(self, nets: Nets) -> str:
        pieces, start, inlined = [], 0, self._schedule.inlined
        for at in [at for at, net in enumerate(nets) if net in inlined]:
            pieces += [*self._names.pieces(nets[start:at]), f"({self._value(inlined[nets[at]])})"]
            start = at + len(inlined[nets[at]])
        return concatenation([*pieces, *self._names.pieces(nets[start:])])

    def _value(self, nets: Nets) -> str:
        return self._schedule.expressions[nets].render(self._spell)

    def _ports(self, *, is_top: bool) -> Iterator[Port]:
        if is_top:
            for name, (nets, flow) in self._module.ports.items():
                if nets:
                    self._names.reserve(name)
                    yield Port(name, tuple(nets), flow.name == "Input")
            return
        # Names and order must come from the module alone, or its instances would differ.
        places = {
            net: (number, bit)
            for number, (nets, _) in reversed(list(enumerate(self._signals)))
            for bit, net in enumerate(nets)
        }
        for nets, flow in sorted(
            self._module.ports.values(), key=lambda port: places.get(port[0][0], (-1, 0))
        ):
            within = self._signals[places[nets[0]][0]][1] if nets[0] in places else ""
            is_input = flow.name == "Input"
            name = self._names.fresh("i" if is_input else "o", self._hints.get(tuple(nets), within))
            yield Port(name, tuple(nets), is_input)

    def _of_kind(self, *kinds: str) -> dict[int, Cell]:
        return {number: cell for number, cell in self._cells.items() if kind(cell) in kinds}

    def _needed_outside(self) -> list[Nets]:
        ports = [port.nets for port in self.ports if not port.is_input]
        return ports + [port.nets for instance in self._instances for port in instance.ports if port.is_input]

    def text(self, *, initial_values: bool) -> str:
        """All that follows the module's name. Without `initial_values`, no register has one."""
        names, spell = self._names, self._spell
        declarations: list[str] = []

        def declare(keyword: str, nets: Nets, hint: str = "", tail: str = "", prefix: str = "") -> None:
            name = names.fresh(prefix or keyword[0], self._hints.get(nets, hint))
            declarations.append(f"{keyword} {size(len(nets))}{name}{tail};")
            names.bind(nets, name)

        for port in self.ports:
            if port.is_input:
                names.bind(port.nets, port.name)
        for instance in self._instances:
            for port in instance.ports:
                if port.is_register:
                    declare("wire", port.nets, "read", prefix="r")
                elif not port.is_input:
                    declare("wire", port.nets, f"{instance.name}_{port.name}")
        for number, register in self._of_kind("FlipFlop").items():
            width = len(register.data)
            declare("reg", outputs(number, width), tail=f" = {width}'h{register.init:x}" * initial_values)
        for nets in self._schedule.wires:
            declare("wire", nets, tail=f" = {self._value(nets)}")

        body = list(self._aliases())
        for (clock, edge), process in self._schedule.processes.items():
            body += [
                f"always @({edge}edge {spell((clock,))}) begin",
                *(f"  {line}" for line in process.lines(spell, self._opening)),
                "end",
            ]
        for instance in self._instances:
            connections = ",\n    ".join(f".{port.name}({spell(port.nets)})" for port in instance.ports)
            name = names.fresh(instance.prefix, instance.name)
            body.append(f"{instance.module} {name} (\n    {connections}\n  );")
        body += [f"assign {port.name} = {spell(port.nets)};" for port in self.ports if not port.is_input]
        return module_text(self.ports, declarations + body)

    def _opening(self, block: Block) -> list[str]:
        if not block.temporaries:
            return ["begin"]
        declarations, statements = [], []
        for nets in block.temporaries:
            name = self._names.fresh("t", self._hints.get(nets, ""))
            declarations.append(f"reg {size(len(nets))}{name};")
            statements.append(f"{name} = {self._value(nets)};")
            self._names.bind(nets, name)
        return [f"begin : {self._names.fresh('b', '')}", *declarations, *statements]

    def _aliases(self) -> Iterator[str]:
        """Wires that nothing reads, to show the fields of registers and ports in waves."""
        for signal, name in self._module.signal_names.items():
            for path, field in self._netlist.signal_fields[signal].items():
                nets = tuple(field.value)
                named = path and all(isinstance(step, str) for step in path)
                if named and max(nets, default=0) > 1 and self._names.knows(nets):
                    alias = self._names.fresh("f", "_".join([name, *path]))
                    yield f"wire {size(len(nets))}{alias} = {concatenation(self._names.pieces(nets))};"
