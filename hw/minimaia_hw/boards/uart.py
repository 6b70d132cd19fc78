"""Eight data bits, no parity, one stop bit. `period` is the cycles in a bit, and at least 2."""

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import fires

PERIOD_BITS = 13
_BITS = 10


class Receiver(wiring.Component):
    """Sample each bit in its middle. `line` may be asynchronous. A byte with no stop bit is dropped."""

    line: Signal
    period: Signal
    o: stream.Interface

    def __init__(self) -> None:
        super().__init__({"line": In(1, init=1), "period": In(PERIOD_BITS), "o": Out(flow(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        samples = Signal(3, init=0b111)
        m.d.sync += [samples.eq(Cat(self.line, samples)), self.o.valid.eq(0)]
        early, level = samples[1], samples[2]
        left, timer = Signal(range(_BITS + 1)), Signal(PERIOD_BITS)
        with m.If(left == 0):
            with m.If(level & ~early):
                m.d.sync += [left.eq(_BITS), timer.eq(self.period[1:] + self.period[0])]
        with m.Elif(timer != 1):
            m.d.sync += timer.eq(timer - 1)
        with m.Else():
            m.d.sync += [left.eq(left - 1), timer.eq(self.period)]
            with m.If((left == _BITS) & level):
                m.d.sync += left.eq(0)  # A glitch, not a start bit.
            with m.Elif(left == 1):
                m.d.sync += self.o.valid.eq(level)
            with m.Else():
                m.d.sync += self.o.payload.eq(Cat(self.o.payload[1:], level))
        return m


class Transmitter(wiring.Component):
    """Send bytes with no gap between them. `line` comes from a register."""

    line: Signal
    period: Signal
    i: stream.Interface

    def __init__(self) -> None:
        super().__init__({"line": Out(1, init=1), "period": In(PERIOD_BITS), "i": In(stream.Signature(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rest, left, timer = Signal(8), Signal(range(_BITS)), Signal(PERIOD_BITS, init=1)
        m.d.comb += self.i.ready.eq((timer == 1) & (left == 0))
        with m.If(timer != 1):
            m.d.sync += timer.eq(timer - 1)
        with m.Elif(left != 0):
            m.d.sync += [
                Cat(self.line, rest).eq(Cat(rest, Const(1))),
                left.eq(left - 1),
                timer.eq(self.period),
            ]
        with m.Elif(fires(self.i)):
            m.d.sync += [self.line.eq(0), rest.eq(self.i.payload), left.eq(_BITS - 1), timer.eq(self.period)]
        return m
