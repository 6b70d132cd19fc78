"""Memories, in the forms that synthesis tools map to RAM."""

from collections.abc import Callable, Iterator
from itertools import groupby

from .logic import Cell, Nets, kind
from .names import size

_MOST_UNROLLED_ROWS = 4096
"""Yosys takes time that grows with the square of a loop's rows. Only simulators need a RAM's zeros."""


def declaration(memory: Cell, name: str) -> str:
    attributes = ", ".join(f'{key} = "{value}"' for key, value in memory.attributes.items())
    prefix = f"(* {attributes} *) " if attributes else ""
    return f"{prefix}reg {size(memory.width)}{name} [0:{memory.depth - 1}];"


def contents(memory: Cell, name: str) -> list[str]:
    opening = f"initial begin : {name}_contents"
    if any(memory.init):
        rows = (f"  {name}[{row}] = {memory.width}'h{word:x};" for row, word in enumerate(memory.init))
        return [opening, *rows, "end"]
    loop = f"  for (row = 0; row < {memory.depth}; row = row + 1) {name}[row] = {memory.width}'h0;"
    zeros = [opening, "  integer row;", loop, "end"]
    return zeros if memory.depth <= _MOST_UNROLLED_ROWS else ["`ifndef SYNTHESIS", *zeros, "`endif"]


def operands(port: Cell) -> list[Nets]:
    used = [tuple(port.addr)]
    if kind(port) == "SyncReadPort":
        used += [(port.en,), (port.clk,)]
    if kind(port) == "SyncWritePort":
        used += [
            (port.clk,),
            *(
                nets
                for enable, bits in _parts(port)
                for nets in ((enable,), tuple(port.data[bits]), tuple(port.addr))
            ),
        ]
    return used


def access(port: Cell, name: str, data: Nets, spell: Callable[[Nets], str]) -> Iterator[str]:
    """What a port does. `data` is what a read port drives."""
    word = f"{name}[{spell(tuple(port.addr) or (0,))}]"
    if kind(port) == "AsyncReadPort":
        yield f"assign {spell(data)} = {word};"
        return
    yield f"always @({port.clk_edge}edge {spell((port.clk,))}) begin"
    if kind(port) == "SyncReadPort":
        if port.transparent_for:
            raise ValueError("the Verilog writer has no transparent read ports")
        yield f"  if ({spell((port.en,))}) {spell(data)} <= {word};"
    else:
        for enable, bits in _parts(port):
            part = f"[{bits.stop - 1}:{bits.start}]" if bits != slice(0, len(port.en)) else ""
            yield f"  if ({spell((enable,))}) {word}{part} <= {spell(tuple(port.data[bits]))};"
    yield "end"


def _parts(port: Cell) -> Iterator[tuple[int, slice]]:
    """The bits of a write port that share each enable."""
    for enable, run in groupby(range(len(port.en)), port.en.__getitem__):
        bits = list(run)
        yield enable, slice(bits[0], bits[-1] + 1)
