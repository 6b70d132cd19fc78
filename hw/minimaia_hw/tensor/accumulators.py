"""A column's accumulators, with ECC."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..guard.secded import add_secded, error_layout
from ..parts.buffers import ram
from ..parts.guard import SWEEP
from ..parts.logic import wire
from ..spec.config import ACCUMULATOR_ROWS

_ACCESS = {"en": 1, "addr": range(ACCUMULATOR_ROWS)}


class ProtectedAccumulators(wiring.Component):
    """`value` follows a `read` by two cycles, corrected, and `error` by three.

    Every step writes back what it read, which scrubs the rows in use. The others are read and written back
    while the array is `idle`, which must mean that no access comes for three cycles.
    """

    read: data.View
    write: data.View
    idle: Signal
    sweep: data.View
    value: Signal
    error: data.View

    def __init__(self) -> None:
        super().__init__(
            {
                "read": In(data.StructLayout(_ACCESS)),
                "write": In(data.StructLayout(_ACCESS | {"data": 32})),
                "idle": In(1),
                "sweep": In(SWEEP),
                "value": Out(32),
                "error": Out(error_layout(1, ACCUMULATOR_ROWS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = ram(32, ACCUMULATOR_ROWS, style="block")
        read, write, sweep = storage.read_port(), storage.write_port(), self.sweep
        value, error = add_secded(m, storage)

        owed, scrubbing, row = Signal(), Signal(2), Signal(range(ACCUMULATOR_ROWS), reset_less=True)
        scrubs = wire(m, owed & self.idle & ~scrubbing.any())
        m.d.sync += [owed.eq(sweep.due | owed & ~scrubs), scrubbing.eq(Cat(scrubs, scrubbing))]
        with m.If(scrubs):
            m.d.sync += row.eq(sweep.row)
        with m.If(sweep.wiping):
            m.d.sync += value.eq(0)

        tidies = wire(m, scrubbing[-1] | sweep.wiping)
        m.d.comb += [
            read.en.eq(self.read.en | scrubs),
            read.addr.eq(Mux(scrubs, sweep.row, self.read.addr)),
            write.en.eq(self.write.en | tidies),
            write.addr.eq(Mux(tidies, Mux(sweep.wiping, sweep.row, row), self.write.addr)),
            write.data.eq(Mux(tidies, value, self.write.data)),
            self.value.eq(value),
            self.error.eq(error),
        ]
        return m
