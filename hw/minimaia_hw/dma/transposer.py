"""Transposing squares of a word a side."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.logic import fires, register
from .steps import beat_layout


class Transposer(wiring.Component):
    """Take a block's rows, then give its columns: one beat a cycle each way, but not both at once."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self, word_bytes: int) -> None:
        self._side = word_bytes // 2
        super().__init__(
            {"i": In(stream.Signature(beat_layout(word_bytes))), "o": Out(stream.Signature(8 * word_bytes))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows = [register(len(self.o.payload)) for _ in range(self._side)]
        index, tag = Signal(range(self._side)), register(self.i.p.tag.shape())
        m.d.comb += self.i.ready.eq(~self.o.valid)

        with m.If(fires(self.i)):
            m.d.sync += [tag.eq(self.i.p.tag), self.o.valid.eq(self.i.p.tag.closes)]
            m.d.sync += index.eq(Mux(self.i.p.tag.closes, 0, index + 1))
            for number, row in enumerate(rows):
                with m.If(index == number):
                    m.d.sync += row.eq(self.i.p.data)
        with m.If(fires(self.o)):
            m.d.sync += index.eq(index + 1)
            with m.If(index + 1 == tag.count):
                m.d.sync += [index.eq(0), self.o.valid.eq(0)]

        narrow = Cat(row.word_select(index, 16) for row in rows)
        wide = Cat(row.word_select(index[:-1], 32) for row in rows[: self._side // 2])
        m.d.comb += self.o.payload.eq(Mux(tag.narrow, narrow, wide))
        return m
