"""A column's accumulators."""

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..guard.secded import error_layout, read_pipeline
from ..parts.buffers import ram
from ..parts.guard import SWEEP, Guard, Report
from ..parts.logic import Expression, assign, wire
from ..parts.repeated import repeated
from ..spec.config import ACCUMULATOR_ROWS
from ..spec.registers import Site


class AccumulatorBank(wiring.Component):
    """`value` follows a `read` by two cycles. With `ecc` it is corrected, and `error` comes a cycle later.

    Every step writes back what it read, which scrubs the rows in use. The others are read and written back
    while the array is `idle`, which must mean that no access comes for three cycles.
    """

    read: data.View
    write: data.View
    idle: Signal
    sweep: data.View
    value: Signal
    error: data.View

    def __init__(self, depth: int, *, ecc: bool) -> None:
        self._depth, self._ecc = depth, ecc
        access = {"en": 1, "addr": range(depth)}
        protection = {"idle": In(1), "sweep": In(SWEEP), "error": Out(error_layout(1, depth))}
        super().__init__(
            {
                "read": In(data.StructLayout(access)),
                "write": In(data.StructLayout(access | {"data": 32})),
                "value": Out(32),
                **(protection if ecc else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = ram(32, self._depth, style="block")
        read, write = storage.read_port(), storage.write_port()
        m.d.comb += [read.en.eq(self.read.en), read.addr.eq(self.read.addr), write.en.eq(self.write.en)]
        m.d.comb += [write.addr.eq(self.write.addr), write.data.eq(self.write.data)]
        value, error = read_pipeline(m, storage, ecc=self._ecc)
        m.d.comb += self.value.eq(value)
        if self._ecc:
            m.d.comb += self.error.eq(error)
            self._scrub(m, read, write, value)
        return m

    def _scrub(self, m: Module, read: Expression, write: Expression, value: Signal) -> None:
        """Take over the ports for the sweep: to write a row back, or to wipe it."""
        sweep = self.sweep
        owed, scrubbing, row = Signal(), Signal(2), Signal(range(self._depth), reset_less=True)
        scrubs = wire(m, owed & self.idle & ~scrubbing.any())
        m.d.sync += [owed.eq(sweep.due | owed & ~scrubs), scrubbing.eq(Cat(scrubs, scrubbing))]
        with m.If(scrubs):
            m.d.sync += row.eq(sweep.row)
            m.d.comb += [read.en.eq(1), read.addr.eq(sweep.row)]
        with m.If(sweep.wiping):
            m.d.sync += value.eq(0)
        with m.If(scrubbing[-1] | sweep.wiping):
            m.d.comb += [
                write.en.eq(1),
                write.addr.eq(Mux(sweep.wiping, sweep.row, row)),
                write.data.eq(value),
            ]


class Accumulators:
    """Row r is in bank r mod `lanes`, so that the lanes of a step, whose rows are consecutive, never meet.

    A step is given as its first `row`, and a bit for each lane that is `live`.
    """

    def __init__(self, m: Module, platform: object, *, lanes: int, col: Const, idle: Expression) -> None:
        self._m, self._bits, self._banks = m, exact_log2(lanes), []
        for index in range(lanes):
            bank = AccumulatorBank(ACCUMULATOR_ROWS // lanes, ecc=isinstance(platform, Guard))
            name = f"accumulators{col.value}" + f"_{index}" * (lanes > 1)
            m.submodules[name] = bank = repeated("accumulators", bank)
            self._banks.append(bank)
            if isinstance(platform, Guard):
                m.d.comb += [bank.sweep.eq(platform.sweep), bank.idle.eq(idle)]
                error, number = bank.error, Cat(col, Const(index, self._bits), bank.error.row)
                platform.reports.append(
                    Report(Site.ACCUMULATORS, number, error.corrected, error.uncorrectable)
                )

    def read(self, row: Expression, live: Expression) -> None:
        for index, bank in enumerate(self._banks):
            self._address(bank.read, index, row, live)

    def value(self, row: Expression, lane: int) -> Expression:
        """What a lane read two cycles ago."""
        return Array(bank.value for bank in self._banks)[(row + lane)[: self._bits]]

    def write(self, row: Expression, live: Expression, sums: list[Expression]) -> None:
        for index, bank in enumerate(self._banks):
            self._m.d.comb += bank.write.data.eq(Array(sums)[self._address(bank.write, index, row, live)])

    def _address(self, port: Expression, bank: int, row: Expression, live: Expression) -> Expression:
        """Returns the lane that the bank serves."""
        lane = wire(self._m, (bank - row[: self._bits])[: self._bits])
        self._m.d.comb += assign(port, en=live.bit_select(lane, 1), addr=(row + lane)[self._bits :])
        return lane
