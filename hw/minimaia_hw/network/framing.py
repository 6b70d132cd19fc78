"""From packets to the frames that the cipher encrypts."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import Fifo, output_register
from ..parts.guard import Guard
from ..parts.logic import Expression, assign, copy, fires, layout_of, parity, register, wire
from ..spec.network import IP_ADDRESS, UDP_PORT, Packet
from . import headers
from .gcm import CIPHER_WORD, COUNT_BITS, MESSAGE, Part
from .headers import At, word_of
from .ports import PORT_BITS, ROUTED_WORD, WORD

SEQUENCE_BITS = 32
LOOKAHEAD_WORDS = 32
"""How far a frame is read ahead of the cipher, so that its keystream is ready in time."""

_JOB = data.StructLayout({"destination": 16, "words": COUNT_BITS, "port": PORT_BITS})


def packet_field(name: str, word: Expression) -> tuple[int, Expression]:
    """Which word of a packet has a field of `Packet`, and the field, if `word` is that one."""
    field = layout_of(Packet)[name]
    index, offset = divmod(field.offset, 32)
    return index, word[offset : offset + field.width]


class Nonces(wiring.Component):
    """Count transmissions from 1. `sequence` is not `usable` once all are `spent`, or its parity is wrong."""

    sequence: Signal
    advance: Signal
    usable: Signal
    spent: Signal

    def __init__(self, bits: int) -> None:
        self.count = Signal(bits + 1, init=1)
        super().__init__(
            {"sequence": Out(SEQUENCE_BITS), "advance": In(1), "usable": Out(1), "spent": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        count = self.count
        m.d.comb += [self.sequence.eq(count[:-1]), self.spent.eq(count[-1]), self.usable.eq(~self.spent)]
        with m.If(self.advance):
            m.d.sync += count.eq(count + 1)
        if isinstance(platform, Guard):
            expected, failed = Signal(init=1), Signal()
            wrong = wire(m, parity(count) ^ expected)
            with m.If(self.advance):
                m.d.sync += expected.eq(parity((count + 1)[: len(count)]) ^ wrong)
            with m.If(wrong):
                m.d.comb += self.usable.eq(0)
                m.d.sync += failed.eq(1)
            platform.check(m, ~failed, wrong)
        return m


class Framer(wiring.Component):
    """Put each packet between its headers and its trailer, and announce it under the next nonce.

    A word a cycle, with no gap between frames. A packet's first word waits until its port is `open`, and
    `started` then has that port's bit.
    """

    chip: Signal
    generation: Signal
    open: Signal
    started: Signal
    spent: Signal
    i: stream.Interface
    message: stream.Interface
    o: stream.Interface

    def __init__(self, ports: int, sequence_bits: int = SEQUENCE_BITS) -> None:
        self.nonces = Nonces(sequence_bits)
        super().__init__(
            {
                "chip": In(16),
                "generation": In(16),
                "open": In(ports),
                "started": Out(ports),
                "spent": Out(1),
                "i": In(stream.Signature(ROUTED_WORD)),
                "message": Out(stream.Signature(MESSAGE)),
                "o": Out(stream.Signature(CIPHER_WORD)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.nonces = nonces = self.nonces
        m.submodules.packets = packets = Fifo(WORD, LOOKAHEAD_WORDS)
        # The frame whose headers are next. It is `known` from its packet's length until they have gone.
        job, known, announced = register(_JOB), Signal(), Signal()
        self._take(m, packets.i, job, known)

        spi, sequence = word_of(self.generation, self.chip), word_of(nonces.sequence[16:], nonces.sequence)
        m.d.comb += [
            self.spent.eq(nonces.spent),
            self.message.valid.eq(known & ~announced & nonces.usable),
            *assign(self.message.p, iv=Cat(spi, sequence), words=job.words + headers.TEXT_OVERHEAD),
        ]
        with m.If(fires(self.message)):
            m.d.sync += announced.eq(1)
        header = [*self._addressing(m, job, known), spi, sequence, spi, sequence]

        at, closing = Signal(range(At.TEXT + 1)), Signal(range(headers.TAG_WORDS + 2))
        in_header, in_packet = at != At.TEXT, (at == At.TEXT) & (closing == 0)
        offered = wire(m, Mux(in_header, announced, packets.o.valid | closing.any()))
        word, free = output_register(m, self.o, offered)
        m.d.comb += packets.o.ready.eq(free & in_packet)
        with m.If(free & offered):
            with m.If(in_header):
                m.d.sync += [at.eq(at + 1), *assign(word, last=0, port=job.port)]
                m.d.sync += word.part.eq(Mux(at.matches(At.SPI, At.SEQUENCE), Part.AAD, Part.CLEAR))
                with m.Switch(at):
                    for index, value in enumerate(header):
                        with m.Case(index):
                            m.d.sync += word.data.eq(value)
                with m.If(at == At.IV_LOW):
                    m.d.comb += nonces.advance.eq(1)
                    m.d.sync += [known.eq(0), announced.eq(0)]
            with m.Elif(closing == 0):
                m.d.sync += assign(word, data=packets.o.p.data, part=Part.TEXT)
                m.d.sync += closing.eq(Mux(packets.o.p.last, headers.TAG_WORDS + 1, 0))
            with m.Elif(closing > headers.TAG_WORDS):
                m.d.sync += [word.data.eq(headers.TRAILER_WORD), closing.eq(closing - 1)]
            with m.Else():
                m.d.sync += [*assign(word, data=0, part=Part.TAG, last=closing == 1), closing.eq(closing - 1)]
                with m.If(closing == 1):
                    m.d.sync += at.eq(0)
        return m

    def _take(self, m: Module, packets: stream.Interface, job: Expression, known: Signal) -> None:
        """Pass packets on, and fill in `job` from each one's header."""
        word = self.i.p
        destination_at, destination = packet_field("destination", word.data)
        length_at, length = packet_field("length", word.data)
        at = Signal(range(length_at + 2))
        port = wire(m, (1 << word.port)[: len(self.open)])
        allowed = wire(m, at.any() | ~known & (self.open & port).any())
        m.d.comb += [
            packets.valid.eq(self.i.valid & allowed),
            *copy(packets.p, word, "data last"),
            self.i.ready.eq(packets.ready & allowed),
            self.started.eq(Mux(fires(self.i) & (at == 0), port, 0)),
        ]
        with m.If(fires(self.i)):
            m.d.sync += at.eq(Mux(word.last, 0, at + (at <= length_at)))
            with m.If(at == destination_at):
                m.d.sync += assign(job, destination=destination, port=word.port)
            with m.If(at == length_at):
                m.d.sync += [job.words.eq(length[2:]), known.eq(1)]

    def _addressing(self, m: Module, job: Expression, known: Signal) -> list[Expression]:
        """The words of the Ethernet, IP and UDP headers."""
        version, protocol = headers.IP_VERSION << 8, headers.TIME_TO_LIVE << 8 | headers.UDP
        network = IP_ADDRESS >> 16
        fixed = version + headers.DONT_FRAGMENT + protocol + 2 * network
        # Each is ready a cycle after the one before, and well before its word.
        length, total, checksum = register(COUNT_BITS + 2), register(18), register(16)
        with m.If(known):
            folded = wire(m, total[:16] + total[16:])
            m.d.sync += [
                length.eq(job.words * 4 + headers.IP_OVERHEAD),
                total.eq(fixed + length + self.chip + job.destination),
                checksum.eq(~(folded[:16] + folded[16])),
            ]
        return [
            word_of(0, headers.MAC_PREFIX[0]),
            word_of(headers.MAC_PREFIX[1], job.destination),
            word_of(*headers.MAC_PREFIX),
            word_of(self.chip, headers.ETHERTYPE),
            word_of(version, length),
            word_of(0, headers.DONT_FRAGMENT),
            word_of(protocol, checksum),
            word_of(network, self.chip),
            word_of(network, job.destination),
            word_of(UDP_PORT, UDP_PORT),
            word_of(length - headers.IP_BYTES, 0),
        ]
