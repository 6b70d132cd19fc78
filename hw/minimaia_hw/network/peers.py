"""A RAM with a row for each chip of the pod."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..guard.parity import add_parity
from ..parts.buffers import flow, ram
from ..parts.guard import Guard
from ..parts.logic import Expression


class PeerTable(wiring.Component):
    """After a reset it clears a row a cycle, and must not be used until it is `cleared`.

    From the cycle after a `read` until the next one, `row` is that chip's. A chip's row must not be read
    and written in the same cycle.
    """

    cleared: Signal
    read: stream.Interface
    row: Expression
    write: stream.Interface

    def __init__(self, shape: Expression, chips: int) -> None:
        self._shape, self._chips = shape, chips
        super().__init__(
            {
                "cleared": Out(1),
                "read": In(flow(range(chips))),
                "row": Out(shape),
                "write": In(flow(data.StructLayout({"row": shape, "chip": range(chips)}))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.rows = rows = ram(self._shape, self._chips)
        read, write = rows.read_port(), rows.write_port()
        clearing = Signal(range(self._chips))
        with m.If(~self.cleared):
            m.d.sync += [clearing.eq(clearing + 1), self.cleared.eq(clearing == self._chips - 1)]
        m.d.comb += [
            read.en.eq(self.read.valid),
            read.addr.eq(self.read.payload),
            self.row.eq(read.data),
            write.en.eq(self.write.valid | ~self.cleared),
            write.addr.eq(Mux(self.cleared, self.write.p.chip, clearing)),
            write.data.eq(Mux(self.cleared, self.write.p.row, 0)),
        ]
        if isinstance(platform, Guard):
            add_parity(m, platform, "rows", [rows])
        return m
