"""One bank of SRAM."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..guard.secded import error_layout, read_pipeline
from ..parts.buffers import ram
from ..parts.guard import SWEEP
from ..parts.logic import Expression, Stage, fires, merge_bytes, register, wire

GRANULE_BYTES = 4
"""The unit that the RAM writes, and that has check bits of its own."""
READ_LATENCY = 3
MERGE_LATENCY = READ_LATENCY + 1


def write_layout(word_bytes: int, depth: int) -> data.StructLayout:
    return data.StructLayout(
        {"data": 8 * word_bytes, "strobe": word_bytes, "row": range(depth), "partial": 1}
    )


def bank_ports(word_bytes: int, depth: int, *, ecc: bool) -> dict[str, wiring.Member]:
    protection = {"sweep": In(SWEEP), "error": Out(error_layout(word_bytes // GRANULE_BYTES, depth))}
    return {
        "read": In(stream.Signature(range(depth))),
        "write": In(stream.Signature(write_layout(word_bytes, depth))),
        "data": Out(8 * word_bytes),
        **(protection if ecc else {}),
    }


def cuts_a_granule(strobe: Expression) -> Expression:
    lowest = sum(1 << i for i in range(0, len(strobe), GRANULE_BYTES))
    inner = lowest * ((1 << GRANULE_BYTES - 1) - 1)
    return ((strobe ^ strobe[1:]) & inner).any()


class Bank(wiring.Component):
    """A read and a write each cycle. `data` follows a read by `READ_LATENCY`.

    A `partial` write, which cuts a granule, is a read-modify-write: it takes the next read's turn, and
    holds off writes for four cycles. Every read accepted more than `MERGE_LATENCY` cycles after a write
    sees it. Both `ready` come from registers.

    With `ecc`, reads and merges get corrected data, and `error` follows it by a cycle. A `partial` write of
    no bytes then writes the whole word back. `sweep` wipes the bank, which must be at rest.
    """

    read: stream.Interface
    write: stream.Interface
    data: Signal
    sweep: Expression
    error: Expression

    def __init__(self, *, word_bytes: int, depth: int, ecc: bool = False) -> None:
        self._depth, self._ecc = depth, ecc
        super().__init__(bank_ports(word_bytes, depth, ecc=ecc))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = ram(len(self.data), self._depth, style="block")
        ram_read, ram_write = storage.read_port(), storage.write_port(granularity=8 * GRANULE_BYTES)

        held, writing = register(self.write.payload.shape()), Signal()
        merging = Signal(MERGE_LATENCY)  # One-hot: how far the old word has come.
        closed = Signal()
        m.d.comb += [self.read.ready.eq(~merging[0]), self.write.ready.eq(~closed)]

        addressed = Stage(m, fires(self.read) | merging[0])
        row = addressed(Mux(merging[0], held.row, self.read.payload))
        m.d.comb += [ram_read.addr.eq(row), ram_read.en.eq(addressed.valid)]
        word, error = read_pipeline(m, storage, ecc=self._ecc)
        m.d.comb += self.data.eq(word)

        starts_merge = wire(m, fires(self.write) & self.write.p.partial)
        m.d.sync += [
            merging.eq(Cat(starts_merge, merging)),
            closed.eq(starts_merge | merging[:-1].any()),
            writing.eq(fires(self.write) & ~self.write.p.partial | merging[-1]),
        ]
        with m.If(merging[-1]):
            m.d.sync += held.data.eq(merge_bytes(held.strobe, held.data, word))
        with m.Elif(fires(self.write)):
            m.d.sync += held.eq(self.write.payload)

        granules = Cat(held.strobe.word_select(i, GRANULE_BYTES).any() for i in range(len(ram_write.en)))
        m.d.comb += [
            ram_write.addr.eq(held.row),
            ram_write.data.eq(held.data),
            ram_write.en.eq(Mux(writing, granules, 0)),
        ]
        if self._ecc:
            m.d.comb += self.error.eq(error)
            with m.If(merging[-1]), m.If(~held.strobe.any()):
                m.d.sync += held.strobe.eq(-1)
            with m.If(self.sweep.wiping):
                m.d.sync += held.data.eq(0)
                m.d.comb += [ram_write.addr.eq(self.sweep.row), ram_write.en.eq(-1)]
        return m
