"""Device memory in block RAM."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..hub.axi import Axi
from ..parts.buffers import Pending, flow, ram
from ..parts.logic import Expression, Stage, assign, bundle, fires, history, one_hot_select, register, wire
from ..spec.commands import MEMORY_ADDRESS_BITS

_DECERR = 3
_DEEPEST_BANK = 16384
"""A block RAM is this deep when it is one bit wide, and such a bank needs no multiplexer."""
_LATENCY = 4


class BytePort(wiring.Signature):
    """Single bytes, never stalled. Every read is answered, in order."""

    def __init__(self) -> None:
        request = data.StructLayout({"address": MEMORY_ADDRESS_BITS, "write": 1, "byte": 8})
        super().__init__({"request": Out(flow(request)), "response": In(flow(8))})


class BlockMemory(wiring.Component):
    """`size` bytes that serve one access a cycle: the host's first, then AXI reads and writes in turn.

    Bursts must be INCR, of whole words, as the chip's are. A beat beyond `size` gets DECERR and writes
    nothing. The host must stay within `size`. Block RAMs lie all over the die, so the paths to and from
    them have a cycle of their own.
    """

    axi: Expression
    host: Expression

    def __init__(self, size: int, word_bytes: int) -> None:
        self._words, self._word_bytes = size // word_bytes, word_bytes
        super().__init__({"axi": In(Axi(word_bytes)), "host": In(BytePort())})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, host, word_bytes = self.axi, self.host.request, self._word_bytes
        offset_bits = exact_log2(word_bytes)
        note = data.StructLayout({"id": 1, "last": 1, "failed": 1})
        m.submodules.reads = reads = Pending(note, 8 * word_bytes, 8)

        reading, writing, writes_turn = Signal(), Signal(), Signal()
        read_word, write_word = (register(MEMORY_ADDRESS_BITS - offset_bits) for _ in range(2))
        read_id, more = register(1), register(8)
        can_read, can_write = wire(m, reading & reads.i.ready), wire(m, writing & axi.wvalid)
        m.d.comb += [
            axi.wready.eq(writing & ~host.valid & (writes_turn | ~can_read)),
            reads.i.valid.eq(can_read & ~host.valid & ~(writes_turn & can_write)),
            *assign(reads.i.p.note, id=read_id, last=more == 0, failed=read_word >= self._words),
            reads.i.p.expects.eq(1),
            axi.arready.eq(~reading),
            axi.awready.eq(~writing & ~axi.bvalid),
        ]
        with m.If(axi.arvalid & axi.arready):
            m.d.sync += [
                reading.eq(1),
                read_word.eq(axi.araddr[offset_bits:]),
                more.eq(axi.arlen),
                read_id.eq(axi.arid),
            ]
        with m.If(fires(reads.i)):
            m.d.sync += [
                reading.eq(more != 0),
                read_word.eq(read_word + 1),
                more.eq(more - 1),
                writes_turn.eq(1),
            ]
        with m.If(axi.awvalid & axi.awready):
            m.d.sync += [
                writing.eq(1),
                write_word.eq(axi.awaddr[offset_bits:]),
                axi.bid.eq(axi.awid),
                axi.bresp.eq(0),
            ]
        written, in_range = wire(m, axi.wvalid & axi.wready), wire(m, write_word < self._words)
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(written):
            m.d.sync += [
                writing.eq(~axi.wlast),
                axi.bvalid.eq(axi.wlast),
                write_word.eq(write_word + 1),
                writes_turn.eq(0),
            ]
            with m.If(~in_range):
                m.d.sync += axi.bresp.eq(_DECERR)

        fields = {"word": range(self._words), "data": 8 * word_bytes, "strobe": word_bytes}
        access, offset = bundle(data.StructLayout(fields)), host.p.address[:offset_bits]
        with m.If(host.valid):
            m.d.comb += assign(
                access,
                word=host.p.address[offset_bits:],
                data=host.p.byte.replicate(word_bytes),
                strobe=host.p.write << offset,
            )
        with m.Elif(written):
            m.d.comb += assign(access, word=write_word, data=axi.wdata, strobe=Mux(in_range, axi.wstrb, 0))
        with m.Else():
            m.d.comb += access.word.eq(read_word)
        word = self._banks(m, access, host.valid | written | fires(reads.i))

        for_axi = history(m, fires(reads.i), _LATENCY, reset=True)
        for_host = history(m, host.valid & ~host.p.write, _LATENCY, reset=True)
        offsets = history(m, offset, _LATENCY)
        m.d.comb += [
            self.host.response.valid.eq(for_host[-1]),
            self.host.response.payload.eq(word.word_select(offsets[-1], 8)),
            reads.result.valid.eq(for_axi[-1]),
            reads.result.payload.eq(word),
            axi.rvalid.eq(reads.o.valid),
            reads.o.ready.eq(axi.rready),
            axi.rid.eq(reads.o.p.note.id),
            axi.rlast.eq(reads.o.p.note.last),
            axi.rresp.eq(Mux(reads.o.p.note.failed, _DECERR, 0)),
            axi.rdata.eq(Mux(reads.o.p.note.failed, 0, reads.o.p.data)),
        ]
        return m

    def _banks(self, m: Module, access: Expression, valid: Expression) -> Expression:
        """Returns the word that an access reads, `_LATENCY` cycles later. Depths are powers of two."""
        chosen = Stage(m, valid)
        access = chosen(access)
        sent = Stage(m, chosen.valid)
        address, contents = sent(access.word), sent(access.data)
        hits: list[Expression] = []
        words, first = [], 0
        while first < self._words:
            depth = min(_DEEPEST_BANK, 1 << (self._words - first).bit_length() - 1)
            m.submodules[f"bank{len(hits)}"] = bank = ram(8 * self._word_bytes, depth)
            write, read = bank.write_port(granularity=8), bank.read_port()
            hits.append(wire(m, chosen.valid & (access.word[exact_log2(depth) :] == first // depth)))
            m.d.sync += [write.en.eq(Mux(hits[-1], access.strobe, 0)), read.en.eq(hits[-1])]
            m.d.comb += [write.addr.eq(address), write.data.eq(contents), read.addr.eq(address)]
            words.append(read.data)
            first += depth
        selects = history(m, Cat(hits), 2)
        fetched = Stage(m, Stage(m, sent.valid).valid)
        return fetched(one_hot_select(selects[-1], words))
