"""The two sides of an Ethernet port: each a MAC and its buffers."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import fires, register, wire
from . import headers
from .frame_buffer import FrameBuffer
from .headers import At, halves
from .mac import FCS_BYTES, Receiver, Transmitter
from .ports import WORD

_INPUT_WORDS, _OWN_WORDS, _FORWARDED_WORDS = 1024, 1024, 2048
_BACKLOG_WORDS = 448
"""A port with fewer of its own to send has room. They last while the cipher makes four full frames."""
_MOST_OVERTAKERS = 8
"""The forwarded frames that may go before a waiting own one. With no limit, ACKs could starve."""


class Inlet(wiring.Component):
    """A port's receiving side. It stores the intact frames that are as long as their IP header says."""

    rxd: Signal
    rx_dv: Signal
    rx_er: Signal
    o: stream.Interface
    damaged: Signal
    rejected: Signal
    dropped: Signal

    def __init__(self) -> None:
        pins = {"rxd": In(8), "rx_dv": In(1), "rx_er": In(1)}
        events = {"damaged": Out(1), "rejected": Out(1), "dropped": Out(1)}
        super().__init__(pins | events | {"o": Out(stream.Signature(WORD))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.mac = mac = Receiver()
        m.submodules.frames = frames = FrameBuffer(_INPUT_WORDS)
        m.d.comb += [mac.rxd.eq(self.rxd), mac.rx_dv.eq(self.rx_dv), mac.rx_er.eq(self.rx_er)]
        wiring.connect(m, mac.o, frames.i)
        wiring.connect(m, frames.o, wiring.flipped(self.o))

        at, length = Signal(range(At.IP_LENGTH + 2)), register(16)
        with m.If(mac.o.valid):
            m.d.sync += at.eq(Mux(mac.o.p.last, 0, at + (at <= At.IP_LENGTH)))
            with m.If(at == At.IP_LENGTH):
                m.d.sync += length.eq(halves(mac.o.p.data)[1])
        ends = wire(m, mac.o.valid & mac.o.p.last)
        agrees = (length[:2] == 0) & (mac.size == length + (headers.ETHERNET_BYTES + FCS_BYTES))
        m.d.comb += [
            frames.commit.eq(ends & mac.intact & agrees),
            frames.discard.eq(ends & ~frames.commit),
            self.damaged.eq(ends & ~mac.intact),
            self.rejected.eq(frames.discard & mac.intact),
            self.dropped.eq(frames.lost),
        ]
        return m


class Outlet(wiring.Component):
    """A port's sending side. It stores whole frames, and sends the forwarded ones before the chip's own.

    An own frame is `started` while the port is `open`, and always fits. `room` is stricter, and keeps the
    backlog short. The port is `congested` while the longest frame would not fit among the forwarded
    ones, and one that does not fit is `dropped`.
    """

    own: stream.Interface
    passing: stream.Interface
    started: Signal
    open: Signal
    room: Signal
    congested: Signal
    txd: Signal
    tx_en: Signal
    counted: Signal
    forwarded: Signal
    dropped: Signal

    def __init__(self) -> None:
        flags = dict.fromkeys(
            ("open", "room", "congested", "tx_en", "counted", "forwarded", "dropped"), Out(1)
        )
        super().__init__(
            {"own": In(flow(WORD)), "passing": In(flow(WORD)), "started": In(1), "txd": Out(8)} | flags
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.own = own = FrameBuffer(_OWN_WORDS)
        m.submodules.passing = passing = FrameBuffer(_FORWARDED_WORDS)
        m.submodules.mac = mac = Transmitter()
        for port, frames in ((self.own, own), (self.passing, passing)):
            wiring.connect(m, wiring.flipped(port), frames.i)
            m.d.comb += frames.commit.eq(port.valid & port.p.last)

        expecting, short, fits = Signal(), Signal(), Signal()
        with m.If(self.started | own.commit):
            m.d.sync += expecting.eq(self.started)
        # A cycle old, and so a word too low after a frame's end.
        m.d.sync += [
            short.eq(own.level < _BACKLOG_WORDS),
            fits.eq(own.level < _OWN_WORDS - headers.MOST_FRAME_WORDS),
            self.congested.eq(passing.level > _FORWARDED_WORDS - headers.MOST_FRAME_WORDS),
        ]
        m.d.comb += [
            self.open.eq(fits & ~expecting),
            self.room.eq(short & ~expecting),
            self.dropped.eq(passing.lost),
            self.forwarded.eq(passing.commit & ~passing.lost),
            *(self.txd.eq(mac.txd), self.tx_en.eq(mac.tx_en), self.counted.eq(mac.counted)),
        ]

        is_own, overtakers = Signal(), Signal(range(_MOST_OVERTAKERS + 1))
        m.d.comb += [
            mac.i.payload.eq(Mux(is_own, own.o.payload, passing.o.payload)),
            own.o.ready.eq(mac.i.ready & is_own),
            passing.o.ready.eq(mac.i.ready & ~is_own),
        ]
        with m.If(fires(mac.i) & mac.i.p.last):
            m.d.sync += mac.i.valid.eq(0)
        with m.Elif(~mac.i.valid & (own.o.valid | passing.o.valid)):
            turn = wire(m, own.o.valid & (~passing.o.valid | (overtakers == _MOST_OVERTAKERS)))
            m.d.sync += [mac.i.valid.eq(1), is_own.eq(turn)]
            m.d.sync += overtakers.eq(Mux(own.o.valid & ~turn, overtakers + 1, 0))
        return m
