"""A queue of whole frames."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.buffers import flow, ram
from ..parts.guard import Guard
from ..parts.logic import parity, wire
from .ports import WORD


class FrameBuffer(wiring.Component):
    """Hold a frame's words back until `commit`, or forget them on `discard`.

    Either comes with the frame's last word, or after it and before the next frame. `level` counts the words
    in the RAM. A frame of which any found it `full` is forgotten too, and `lost` is high with its `commit`.
    A frame leaves from two cycles after its `commit`, at a word a cycle.
    """

    i: stream.Interface
    commit: Signal
    discard: Signal
    lost: Signal
    level: Signal
    full: Signal
    o: stream.Interface

    def __init__(self, words: int) -> None:
        self._words = words
        super().__init__(
            {
                "i": In(flow(WORD)),
                "commit": In(1),
                "discard": In(1),
                "lost": Out(1),
                "level": Out(exact_log2(words) + 1),
                "full": Out(1),
                "o": Out(stream.Signature(WORD)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = ram(WORD.size + isinstance(platform, Guard), self._words)
        write, read = storage.write_port(), storage.read_port()
        bits = len(self.level)
        written, committed, fetched, overflowed = Signal(bits), Signal(bits), Signal(bits), Signal()
        incomplete = wire(m, overflowed | self.i.valid & self.full)
        free = self.o.ready | ~self.o.valid
        m.d.comb += [
            self.level.eq(written - fetched),
            self.full.eq(self.level[-1]),
            self.lost.eq(self.commit & incomplete),
            write.en.eq(self.i.valid & ~self.full),
            write.addr.eq(written),
            write.data.eq(Cat(self.i.payload, parity(self.i.payload))),
            read.en.eq(free & (fetched != committed)),
            read.addr.eq(fetched),
            self.o.payload.eq(read.data),
        ]
        with m.If(self.i.valid):
            m.d.sync += [written.eq(written + write.en), overflowed.eq(incomplete)]
        with m.If(self.discard | self.lost):
            m.d.sync += [written.eq(committed), overflowed.eq(0)]
        with m.Elif(self.commit):
            m.d.sync += committed.eq(written + write.en)
        with m.If(read.en):
            m.d.sync += fetched.eq(fetched + 1)
        with m.If(free):
            m.d.sync += self.o.valid.eq(read.en)
        if isinstance(platform, Guard):
            platform.check(m, platform.inspects(self.o), parity(read.data))
        return m
