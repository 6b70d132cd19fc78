"""Reads at any byte address, over a port that reads whole words."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.buffers import Pending, Skid, output_register
from ..parts.logic import Expression, assign, fires, register, wire
from ..parts.ports import OWNER_BITS, ReadPort


def read_piece(address_bits: int, word_bytes: int, tag: Expression) -> data.StructLayout:
    """Up to a word of bytes to read. `follows` says that the piece before it ended where it starts."""
    return data.StructLayout(
        {
            "address": address_bits,
            "size": range(word_bytes + 1),
            "follows": 1,
            "owner": OWNER_BITS,
            "tag": tag,
        }
    )


class Reader(wiring.Component):
    """Turn each piece into a beat with its first byte lowest, and pass its tag along.

    Bytes past the piece's size are undefined. A run of pieces that follow one another reads each word
    once. One piece a cycle, and a cycle more for one that needs two new words. At most `depth` pieces are
    in flight. `i.ready` depends combinationally on `i.payload` only.

    With `looks_ahead`, which adds a cycle of latency, that first word is read early if the piece before
    needs none.
    """

    i: stream.Interface
    port: Expression
    o: stream.Interface

    def __init__(
        self,
        *,
        address_bits: int,
        word_bytes: int,
        tag: Expression,
        depth: int = 16,
        looks_ahead: bool = False,
    ) -> None:
        self._looks_ahead = looks_ahead
        self._word_bytes = word_bytes
        self._depth = depth
        super().__init__(
            {
                "i": In(stream.Signature(read_piece(address_bits, word_bytes, tag))),
                "port": Out(ReadPort(address_bits, word_bytes)),
                "o": Out(stream.Signature(data.StructLayout({"data": 8 * word_bytes, "tag": tag}))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pieces = self.i
        if self._looks_ahead:
            pieces = stream.Signature(self.i.payload.shape()).create()
            held, free = output_register(m, pieces, self.i.valid)
            m.d.comb += self.i.ready.eq(free)
            with m.If(fires(self.i)):
                m.d.sync += held.eq(self.i.payload)
        piece, upcoming = pieces.p, self.i.p
        offset_bits = exact_log2(self._word_bytes)
        width = 8 * self._word_bytes
        step = data.StructLayout(
            {"tag": piece.tag.shape(), "offset": offset_bits, "fetches": 1, "starts_in_old": 1, "emits": 1}
        )
        m.submodules.pending = pending = Pending(step, width, self._depth)
        m.submodules.requests = requests = Skid(self.port.request.payload.shape())
        wiring.connect(m, requests.o, wiring.flipped(self.port.request))
        wiring.connect(m, wiring.flipped(self.port.response), pending.result)

        primed = Signal()
        offset = piece.address[:offset_bits]
        crosses = wire(m, offset + piece.size > self._word_bytes)
        has_first = wire(m, primed | piece.follows & offset.any())
        needs_word = wire(m, piece.size.any() & (crosses | ~has_first))
        emits = wire(m, has_first | ~crosses)
        word, owner = piece.address[offset_bits:] + has_first, piece.owner
        early: Expression = Const(0)
        if self._looks_ahead:
            spans_two = upcoming.address[:offset_bits] + upcoming.size > self._word_bytes
            early = wire(
                m, ~needs_word & self.i.valid & ~upcoming.follows & spans_two & (upcoming.owner == owner)
            )
            word = Mux(needs_word, word, upcoming.address[offset_bits:])
        fetches = wire(m, needs_word | early)
        m.d.comb += [
            pieces.ready.eq(pending.i.ready & requests.i.ready & emits),
            requests.i.valid.eq(pieces.valid & pending.i.ready & fetches),
            *assign(requests.i.p, word=word, owner=owner),
            pending.i.valid.eq(pieces.valid & requests.i.ready),
            pending.i.p.expects.eq(fetches),
            *assign(
                pending.i.p.note,
                tag=piece.tag,
                offset=offset,
                fetches=fetches,
                starts_in_old=has_first,
                emits=emits,
            ),
        ]
        with m.If(fires(pending.i)):
            m.d.sync += primed.eq(~emits | early)

        note, new = pending.o.p.note, pending.o.p.data
        old = register(width)
        beat, free = output_register(m, self.o, pending.o.valid & note.emits)
        m.d.comb += pending.o.ready.eq(free)
        with m.If(fires(pending.o)):
            window = Cat(Mux(note.starts_in_old, old, new), new)
            m.d.sync += assign(beat, data=window >> note.offset.shift_left(3), tag=note.tag)
            with m.If(note.fetches):
                m.d.sync += old.eq(new)
        return m
