"""From writes and ACKs to the words of their packets."""

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.buffers import Fifo, output_register
from ..parts.logic import Expression, assign, fires, register, wire
from ..parts.ports import ReadPort
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import Config
from ..spec.network import UNIT_BYTES, PacketKind
from .ports import HEADER_WORDS, ROUTED_WORD
from .records import PACKET, UNIT_SHIFT, routed_ack_layout, transmission_layout

_READS_IN_FLIGHT = 8


def _header_word(index: Expression, **fields: Expression) -> Expression:
    """A word of the `Packet` with these fields, whose others are zero."""
    bits = Cat(
        Cat(fields.get(name, Const(0)), Const(0, field.width))[: field.width] for name, field in PACKET
    )
    return Array(bits.word_select(word, 32) for word in range(HEADER_WORDS))[index]


class Packetiser(wiring.Component):
    """Send a packet at a time, ACKs first, each once its port has `room`. A word a cycle.

    The payload is read from L2 while the header leaves. A write or an ACK is taken with its last word.
    `chip` is our own number.
    """

    chip: Signal
    writes: stream.Interface
    acks: stream.Interface
    room: Signal
    read: Expression
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._word_bytes = config.word_bytes
        super().__init__(
            {
                "chip": In(16),
                "writes": In(stream.Signature(transmission_layout(config.network_chips))),
                "acks": In(stream.Signature(routed_ack_layout(config.network_chips))),
                "room": In(config.network_ports),
                "read": Out(ReadPort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "o": Out(stream.Signature(ROUTED_WORD)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lane_bits = exact_log2(self._word_bytes // UNIT_BYTES)
        write, request = self.writes.p.write, self.read.request
        m.submodules.words = words = Fifo(8 * self._word_bytes, _READS_IN_FLIGHT)
        unread, reserved = Signal.like(write.length), Signal(range(_READS_IN_FLIGHT + 1))
        word = register(len(request.p.word))
        m.d.comb += [
            request.valid.eq(unread.any() & (reserved != _READS_IN_FLIGHT)),
            *assign(request.p, word=word, owner=write.owner),
            words.i.valid.eq(self.read.response.valid),
            words.i.payload.eq(self.read.response.payload),
        ]
        with m.If(fires(request)):
            m.d.sync += [word.eq(word + 1), unread.eq(unread - 1)]
        with m.If(fires(request) != fires(words.o)):
            m.d.sync += reserved.eq(reserved + Mux(fires(request), 1, -1))

        offers = Signal()
        beat, free = output_register(m, self.o, offers)
        index, lane, left = register(range(HEADER_WORDS)), register(lane_bits), register(len(write.length))
        ends_header = wire(m, index == HEADER_WORDS - 1)
        with m.FSM():
            with m.State("CHOOSE"):
                with m.If(self.acks.valid & self.room.bit_select(self.acks.p.port, 1)):
                    m.d.sync += index.eq(0)
                    m.next = "ACK"
                with m.Elif(self.writes.valid & self.room.bit_select(self.writes.p.port, 1)):
                    reach = write.address[:lane_bits] + write.length + ((1 << lane_bits) - 1)
                    m.d.sync += [
                        index.eq(0),
                        Cat(lane, word).eq(write.address),
                        left.eq(write.length),
                        unread.eq(Mux(write.length.any(), reach[lane_bits:], 0)),
                    ]
                    m.next = "HEADER"
            with m.State("ACK"), m.If(free):
                m.d.comb += [offers.eq(1), self.acks.ready.eq(ends_header)]
                m.d.sync += assign(beat, data=self._ack_word(index), last=ends_header, port=self.acks.p.port)
                m.d.sync += index.eq(index + 1)
                with m.If(ends_header):
                    m.next = "CHOOSE"
            with m.State("HEADER"), m.If(free):
                ends = ends_header & ~left.any()
                m.d.comb += [offers.eq(1), self.writes.ready.eq(ends)]
                m.d.sync += assign(beat, data=self._write_word(index), last=ends, port=self.writes.p.port)
                m.d.sync += index.eq(index + 1)
                with m.If(ends):
                    m.next = "CHOOSE"
                with m.Elif(ends_header):
                    m.next = "PAYLOAD"
            with m.State("PAYLOAD"), m.If(free & words.o.valid):
                ends = left == 1
                m.d.comb += [offers.eq(1), words.o.ready.eq(lane.all() | ends), self.writes.ready.eq(ends)]
                m.d.sync += assign(beat, data=words.o.payload.word_select(lane, 32), last=ends)
                m.d.sync += [lane.eq(lane + 1), left.eq(left - 1)]
                with m.If(ends):
                    m.next = "CHOOSE"
        return m

    def _ack_word(self, index: Signal) -> Expression:
        ack = self.acks.p.ack
        return _header_word(
            index,
            source=self.chip,
            destination=ack.chip,
            number=ack.number,
            kind=Const(PacketKind.ACK),
            refused=ack.refused,
            address=ack.echo,
            bitmap=ack.bitmap,
        )

    def _write_word(self, index: Signal) -> Expression:
        write = self.writes.p.write
        return _header_word(
            index,
            source=self.chip,
            destination=write.chip,
            number=write.number,
            kind=Const(PacketKind.WRITE),
            urgent=self.writes.p.urgent,
            signals=write.signals,
            semaphore=write.semaphore,
            length=write.length.shift_left(UNIT_SHIFT),
            address=write.far_address.shift_left(UNIT_SHIFT),
            bitmap=self.writes.p.stamp,
        )
