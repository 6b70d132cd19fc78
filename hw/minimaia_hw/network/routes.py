"""The table of which port leads to each chip."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ..parts.buffers import flow, ram
from ..parts.guard import Guard
from ..parts.logic import Expression, Stage, parity, wire
from .ports import PORT_BITS, ROUTE, Lookup


class Routes(wiring.Component):
    """A route for each of `chips`, with two readers. Chips and ports that do not exist have no route.

    A reset empties it at once: a register marks the rows of its RAM that have been written since, and the
    first write to a row clears the rest of that row.
    """

    write: stream.Interface
    lookups: list[Expression]

    def __init__(self, chips: int, ports: int) -> None:
        self._bits, self._ports = exact_log2(chips), ports
        super().__init__({"write": In(flow(ROUTE)), "lookups": In(Lookup()).array(2)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, column_bits = self._bits, self._bits // 2
        rows, columns, width = (
            1 << bits - column_bits,
            1 << column_bits,
            PORT_BITS + isinstance(platform, Guard),
        )
        m.submodules.table = table = ram(columns * width, rows, style="distributed")
        used, used_parity = Signal(rows), Signal()

        def locate(chip: Expression) -> tuple[Expression, Expression, Expression]:
            """A chip's row and column, and whether it has any."""
            return chip[column_bits:bits], chip[:column_bits], ~chip[bits:].any()

        route, write = self.write.p, table.write_port(granularity=width)
        row, column, exists = locate(route.chip)
        port = wire(m, Mux(route.port <= self._ports, route.port, 0))
        entry = wire(m, Cat(port, parity(port))[:width])
        fresh = wire(m, ~used.bit_select(row, 1))
        m.d.comb += [write.addr.eq(row), write.data.eq(entry << column * width)]
        with m.If(self.write.valid & exists):
            m.d.comb += write.en.eq(Mux(fresh, -1, 1 << column))
            m.d.sync += [used.eq(used | 1 << row), used_parity.eq(used_parity ^ fresh)]

        for lookup in self.lookups:
            row, column, exists = locate(lookup.chip.payload)
            read = table.read_port(domain="comb")
            asked = Stage(m, lookup.chip.valid)
            found = asked(Mux(exists & used.bit_select(row, 1), read.data.word_select(column, width), 0))
            m.d.comb += [read.addr.eq(row), lookup.port.eq(found[:PORT_BITS])]
            if isinstance(platform, Guard):
                platform.check(m, asked.valid, parity(found) | parity(used) ^ used_parity)
        return m
