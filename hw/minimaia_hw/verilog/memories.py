"""Memories, each as a module that a macro can replace. A module's text depends on none of its wiring."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from .logic import Cell, Nets, kind, outputs
from .names import size
from .ports import Port


class MemoryModule:
    """`accesses` are a memory's ports, by their numbers in the netlist."""

    def __init__(self, memory: Cell, accesses: Mapping[int, Cell]) -> None:
        self._memory = memory
        writes = [access for access in accesses.values() if kind(access) == "SyncWritePort"]
        self._is_ram = bool(writes)
        self.name = f"{'ram' if writes else 'rom'}_{memory.depth}x{memory.width}"
        edges = {(each.clk_edge, each.clk) for each in accesses.values() if kind(each) != "AsyncReadPort"}
        if len(edges) > 1 or any(edge != "pos" for edge, _ in edges):
            raise ValueError("the Verilog writer has only memories whose ports share one rising edge")
        self.ports = [Port("clock", (clock,), is_input=True) for _, clock in edges]
        self._declarations: list[str] = []
        self._clocked: list[str] = []
        self._continuous: list[str] = []
        for index, access in enumerate(writes):
            self._add_write(f"write{index}", access)
        reads = [(number, access) for number, access in accesses.items() if kind(access) != "SyncWritePort"]
        for index, (number, access) in enumerate(reads):
            self._add_read(f"read{index}", access, outputs(number, memory.width))

    def body(self, *, initial_values: bool) -> Iterator[str]:
        memory = self._memory
        if self._is_ram:
            yield f"{self._attributes()}reg {size(memory.width)}rows [0:{memory.depth - 1}];"
            yield from self._initial_rows() if initial_values else ()
        yield from self._declarations
        if self._clocked:
            yield from ("always @(posedge clock) begin", *(f"  {line}" for line in self._clocked), "end")
        yield from self._continuous

    def _add_write(self, name: str, access: Cell) -> None:
        parts = [list(bits) for _, bits in groupby(range(len(access.en)), access.en.__getitem__)]
        self.ports += [
            Port(f"{name}_enable", tuple(access.en[bits[0]] for bits in parts), is_input=True),
            Port(f"{name}_address", tuple(access.addr) or (0,), is_input=True),
            Port(f"{name}_data", tuple(access.data), is_input=True),
        ]
        for index, bits in enumerate(parts):
            enable, part = (f"[{index}]", f"[{bits[-1]}:{bits[0]}]") if len(parts) > 1 else ("", "")
            self._clocked.append(
                f"if ({name}_enable{enable}) rows[{name}_address]{part} <= {name}_data{part};"
            )

    def _add_read(self, name: str, access: Cell, data: Nets) -> None:
        is_clocked, address = kind(access) == "SyncReadPort", tuple(access.addr) or (0,)
        if is_clocked:
            if access.transparent_for:
                raise ValueError("the Verilog writer has no transparent read ports")
            self.ports.append(Port(f"{name}_enable", (access.en,), is_input=True))
            self._declarations.append(f"reg {size(len(data))}r_{name};")
            self._clocked += self._clocked_read(name, len(address))
        self.ports += [
            Port(f"{name}_address", address, is_input=True),
            Port(f"{name}_data", data, is_input=False, is_register=is_clocked),
        ]
        self._continuous.append(f"assign {name}_data = {f'r_{name}' if is_clocked else self._word(name)};")

    def _clocked_read(self, name: str, address_bits: int) -> Iterator[str]:
        """A ROM is a `case`: synthesis for an ASIC ignores `initial`, and that for an FPGA knows both."""
        if self._is_ram:
            yield f"if ({name}_enable) r_{name} <= {self._word(name)};"
            return
        yield f"if ({name}_enable) {self._attributes()}case ({name}_address)"
        for row, word in enumerate(self._memory.init):
            yield f"  {address_bits}'h{row:x}: r_{name} <= {self._memory.width}'h{word:x};"
        if self._memory.depth < 1 << address_bits:
            yield f"  default: r_{name} <= {self._memory.width}'h0;"
        yield "endcase"

    def _word(self, name: str) -> str:
        memory = self._memory
        if self._is_ram:
            return f"rows[{name}_address]"
        bits = memory.depth * memory.width
        contents = sum(word << row * memory.width for row, word in enumerate(memory.init))
        self._declarations.append(f"localparam {size(bits)}ROWS = {bits}'h{contents:x};")
        return f"ROWS[{name}_address * {memory.width} +: {memory.width}]"

    def _initial_rows(self) -> list[str]:
        memory = self._memory
        if any(memory.init):
            rows = (f"  rows[{row}] = {memory.width}'h{word:x};" for row, word in enumerate(memory.init))
            return ["initial begin", *rows, "end"]
        # Only a simulator needs the zeros, and Yosys takes time that grows with the square of their rows.
        loop = f"  for (row = 0; row < {memory.depth}; row = row + 1) rows[row] = {memory.width}'h0;"
        return ["`ifndef SYNTHESIS", "initial begin : zeros", "  integer row;", loop, "end", "`endif"]

    def _attributes(self) -> str:
        attributes = ", ".join(f'{key} = "{value}"' for key, value in self._memory.attributes.items())
        return f"(* {attributes} *) " if attributes else ""


def memory_modules(memory: Cell, accesses: Mapping[int, Cell]) -> list[MemoryModule]:
    """One for a RAM, and for a ROM one for each port."""
    if any(kind(access) == "SyncWritePort" for access in accesses.values()):
        return [MemoryModule(memory, accesses)]
    return [MemoryModule(memory, {number: access}) for number, access in accesses.items()]
