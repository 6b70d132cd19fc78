"""From frames to the packets that they prove to hold: a stage before the cipher, and one after it."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import Fifo
from ..parts.logic import copy, fires, register, wire
from ..spec.network import MOST_PAYLOAD, UDP_PORT
from . import headers
from .frame_buffer import FrameBuffer
from .framing import LOOKAHEAD_WORDS, packet_field
from .gcm import CIPHER_WORD, COUNT_BITS, MESSAGE, Part
from .headers import At, halves
from .ports import HEADER_WORDS, WORD

_PACKET_BUFFER_WORDS = 1024


class Parser(wiring.Component):
    """Check the headers of frames, at a word a cycle. Each frame must be as long as its IP header says.

    A frame that passes is announced, and goes on as AAD, text and tag, with `last` on its packet's last word
    and on its tag's. For any other, and for all until the chip is `keyed`, `rejected` pulses.
    """

    chip: Signal
    keyed: Signal
    i: stream.Interface
    message: stream.Interface
    o: stream.Interface
    rejected: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "chip": In(16),
                "keyed": In(1),
                "i": In(stream.Signature(WORD)),
                "message": Out(stream.Signature(MESSAGE)),
                "o": Out(stream.Signature(CIPHER_WORD)),
                "rejected": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = Fifo(CIPHER_WORD, LOOKAHEAD_WORDS)
        wiring.connect(m, words.o, wiring.flipped(self.o))
        word, message = self.i.p, register(MESSAGE)
        at, wrong, ip_words = Signal(range(At.TEXT + 1)), Signal(), register(COUNT_BITS)
        left = register(COUNT_BITS)  # Words of text and tag after this one.
        is_aad, in_text = at.matches(At.SPI, At.SEQUENCE), at == At.TEXT
        m.d.comb += [
            self.message.payload.eq(message),
            self.i.ready.eq(words.i.ready & ~((at == At.IV_HIGH) & self.message.valid)),
            words.i.valid.eq(self.i.valid & ~wrong & (is_aad | in_text)),
            words.i.p.data.eq(word.data),
            words.i.p.last.eq(in_text & left.matches(0, headers.TAG_WORDS + 1)),
            words.i.p.part.eq(Mux(in_text, Mux(left < headers.TAG_WORDS, Part.TAG, Part.TEXT), Part.AAD)),
        ]

        first, second = halves(word.data)
        legal_length = (second >= headers.IP_OVERHEAD) & (second <= headers.IP_OVERHEAD + MOST_PAYLOAD)
        checks = {
            At.PREFIX: self.keyed & (second == headers.MAC_PREFIX[0]),
            At.DESTINATION: (first == headers.MAC_PREFIX[1]) & (second == self.chip),
            At.ETHERTYPE: second == headers.ETHERTYPE,
            At.IP_LENGTH: (first[8:] == headers.IP_VERSION) & legal_length,
            At.PROTOCOL: first[:8] == headers.UDP,
            At.UDP_PORTS: second == UDP_PORT,
            At.UDP_LENGTH: first + headers.IP_BYTES == ip_words * 4,
        }
        m.d.sync += self.rejected.eq(0)
        with m.If(fires(self.message)):
            m.d.sync += self.message.valid.eq(0)
        with m.If(fires(self.i)):
            m.d.sync += [at.eq(at + ~in_text), left.eq(left - 1)]
            with m.Switch(at):
                for place, right in checks.items():
                    with m.Case(place):
                        m.d.sync += wrong.eq(wrong | ~right)
            with m.Switch(at):
                with m.Case(At.IP_LENGTH):
                    m.d.sync += ip_words.eq(second[2:])
                with m.Case(At.IV_HIGH):
                    m.d.sync += message.iv[:32].eq(word.data)
                with m.Case(At.IV_LOW):
                    text_words = wire(m, ip_words + (headers.TEXT_OVERHEAD - headers.IP_OVERHEAD // 4))
                    m.d.sync += [message.iv[32:].eq(word.data), message.words.eq(text_words)]
                    m.d.sync += [self.message.valid.eq(~wrong), left.eq(text_words + headers.TAG_WORDS - 1)]
            with m.If(word.last):
                m.d.sync += [at.eq(0), wrong.eq(0), self.rejected.eq(wrong)]
        return m


class Verifier(wiring.Component):
    """Hold each decrypted packet until its destination, length, trailer and tag have all proved right.

    `received` or `rejected` pulses for each. It takes a word a cycle, also while earlier packets leave.
    """

    chip: Signal
    i: stream.Interface
    o: stream.Interface
    received: Signal
    rejected: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "chip": In(16),
                "i": In(stream.Signature(CIPHER_WORD)),
                "o": Out(stream.Signature(WORD)),
                "received": Out(1),
                "rejected": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.packets = packets = FrameBuffer(_PACKET_BUFFER_WORDS)
        wiring.connect(m, packets.o, wiring.flipped(self.o))
        word = self.i.p
        at, ended, wrong, length = Signal(COUNT_BITS), Signal(), Signal(), register(16)
        in_packet = (word.part == Part.TEXT) & ~ended
        m.d.comb += [
            self.i.ready.eq(~packets.full),
            packets.i.valid.eq(fires(self.i) & in_packet),
            *copy(packets.i.p, word, "data last"),
            *(packets.commit.eq(self.received), packets.discard.eq(self.rejected)),
        ]

        destination_at, destination = packet_field("destination", word.data)
        length_at, stated_length = packet_field("length", word.data)
        m.d.sync += [self.received.eq(0), self.rejected.eq(0)]
        with m.If(fires(self.i)):
            with m.If(in_packet):
                m.d.sync += [at.eq(at + 1), ended.eq(word.last)]
                with m.If((at == destination_at) & (destination != self.chip)):
                    m.d.sync += wrong.eq(1)
                with m.If(at == length_at):
                    m.d.sync += length.eq(stated_length)
            with m.Elif(word.part == Part.TEXT):
                with m.If((word.data != headers.TRAILER_WORD) | (length + 4 * HEADER_WORDS != at * 4)):
                    m.d.sync += wrong.eq(1)
            with m.Elif(word.part == Part.TAG):
                failed = wire(m, wrong | word.data.any())
                m.d.sync += wrong.eq(failed)
                with m.If(word.last):
                    m.d.sync += [self.received.eq(~failed), self.rejected.eq(failed)]
                    m.d.sync += [at.eq(0), ended.eq(0), wrong.eq(0)]
        return m
