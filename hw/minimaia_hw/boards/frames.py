"""Between bytes on the line and checked frames."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import crc, data, stream, wiring  # type: ignore[attr-defined]
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow, ram
from ..parts.logic import Expression, fires, layout_of, wire
from .protocol import CRC_BYTES, ESCAPE, FLAG, FLIP, MAX_DATA, REQUEST_BYTES, Operation, Request

_CRC = crc.catalog.CRC32_ISO_HDLC(data_width=8)
_LONGEST = REQUEST_BYTES + MAX_DATA + CRC_BYTES

REPLY_BYTE = data.StructLayout({"byte": 8, "last": 1})


class Deframer(wiring.Component):
    """Offer a request once all of it has arrived, with the right length and CRC. Drop everything else.

    While a request is offered, `byte` is its data at the `index` of a cycle ago, and the line is ignored.
    `expired` abandons the frame that has begun.
    """

    i: stream.Interface
    expired: Signal
    o: stream.Interface
    index: Signal
    byte: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(flow(8)),
                "expired": In(1),
                "o": Out(stream.Signature(layout_of(Request))),
                "index": In(range(MAX_DATA)),
                "byte": Out(8),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.check = check = _CRC.create()
        m.submodules.buffer = buffer = ram(8, MAX_DATA)
        write, read = buffer.write_port(), buffer.read_port()
        request, header = self.o.p, self.o.p.as_value()
        framing, escaped, length = Signal(), Signal(), Signal(range(_LONGEST + 1))
        byte = wire(m, self.i.payload ^ Mux(escaped, FLIP, 0))
        place = wire(m, length - REQUEST_BYTES)
        writes = (request.operation == Operation.WRITE_MEMORY) | (
            request.operation == Operation.WRITE_REGISTER
        )
        expected = wire(m, Mux(writes, request.count, 0) + (REQUEST_BYTES + CRC_BYTES))
        m.d.comb += [
            read.addr.eq(self.index),
            read.en.eq(self.o.valid),
            self.byte.eq(read.data),
            write.addr.eq(place),
            write.data.eq(byte),
            check.data.eq(byte),
        ]

        with m.If(self.o.valid):
            m.d.sync += self.o.valid.eq(~self.o.ready)
            with m.If(self.i.valid):
                m.d.sync += framing.eq(self.i.payload == FLAG)
        with m.Elif(self.i.valid & (self.i.payload == FLAG)):
            m.d.comb += check.start.eq(1)
            m.d.sync += [
                self.o.valid.eq(framing & ~escaped & check.match_detected & (length == expected)),
                framing.eq(1),
                escaped.eq(0),
                length.eq(0),
            ]
        with m.Elif(self.i.valid & framing):
            with m.If((self.i.payload == ESCAPE) & ~escaped):
                m.d.sync += escaped.eq(1)
            with m.Else():
                m.d.comb += check.valid.eq(1)
                m.d.sync += [escaped.eq(0), length.eq(length + 1), framing.eq(length != _LONGEST)]
                with m.If(length < REQUEST_BYTES):
                    m.d.sync += header.eq(Cat(header[8:], byte))
                with m.Else():
                    m.d.comb += write.en.eq(length < REQUEST_BYTES + MAX_DATA)
        with m.Elif(self.expired):
            m.d.sync += framing.eq(0)
        return m


class Framer(wiring.Component):
    """Add the flags, the CRC and the escapes. `i.ready` depends combinationally on `o.ready`."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(REPLY_BYTE)), "o": Out(stream.Signature(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.check = check = _CRC.create()
        m.d.comb += [check.data.eq(self.i.p.byte), check.valid.eq(fires(self.i))]
        escaped, part = Signal(), Signal(range(CRC_BYTES))

        def send(byte: Expression, valid: Expression) -> Expression:
            """Returns whether the byte has gone."""
            needs_escape = wire(m, ~escaped & ((byte == FLAG) | (byte == ESCAPE)))
            m.d.comb += [
                self.o.valid.eq(valid),
                self.o.payload.eq(Mux(needs_escape, ESCAPE, byte ^ Mux(escaped, FLIP, 0))),
            ]
            with m.If(fires(self.o)):
                m.d.sync += escaped.eq(needs_escape)
            return fires(self.o) & ~needs_escape

        with m.FSM():
            with m.State("OPEN"):
                m.d.comb += [self.o.valid.eq(self.i.valid), self.o.payload.eq(FLAG), check.start.eq(1)]
                with m.If(fires(self.o)):
                    m.next = "BODY"
            with m.State("BODY"):
                m.d.comb += self.i.ready.eq(send(self.i.p.byte, self.i.valid))
                with m.If(self.i.ready & self.i.p.last):
                    m.next = "CRC"
            with m.State("CRC"):
                with m.If(send(check.crc.word_select(part, 8), 1)):
                    m.d.sync += part.eq(part + 1)
                    with m.If(part == CRC_BYTES - 1):
                        m.next = "CLOSE"
            with m.State("CLOSE"):
                m.d.comb += [self.o.valid.eq(1), self.o.payload.eq(FLAG)]
                with m.If(self.o.ready):
                    m.next = "OPEN"
        return m
