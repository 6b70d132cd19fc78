"""The two sides of a port, and the crossbar that takes frames from one port to another or to the cipher."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.arbiter import Merge, RoundRobin
from ..parts.buffers import flow
from ..parts.guard import Guard
from ..parts.logic import Expression, any_of, copy, fires, one_hot_select, parity, register, wire
from . import headers
from .frame_buffer import FrameBuffer
from .headers import At, halves
from .mac import FCS_BYTES, Receiver, Transmitter
from .ports import PORT_BITS, ROUTED_WORD, WORD, Lookup

_INPUT_WORDS, _OWN_WORDS, _FORWARDED_WORDS = 1024, 1024, 2048
_BACKLOG_WORDS = 448
"""A port with fewer of its own to send has room. They last while the cipher makes four full frames."""
_MOST_OVERTAKERS = 8
"""The forwarded frames that may go before a waiting own one. With no limit, ACKs could starve."""
_NOWHERE, _HERE = 0, (1 << PORT_BITS) - 1
"""Where a frame goes, if not to the port one below the number."""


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
    backlog short. A forwarded frame that does not fit is `dropped`.
    """

    own: stream.Interface
    passing: stream.Interface
    started: Signal
    open: Signal
    room: Signal
    txd: Signal
    tx_en: Signal
    counted: Signal
    forwarded: Signal
    dropped: Signal

    def __init__(self) -> None:
        flags = dict.fromkeys(("open", "room", "tx_en", "counted", "forwarded", "dropped"), Out(1))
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


class Steering(wiring.Component):
    """Mark the words of each frame with where it goes.

    That is `_HERE` unless its MAC address is another chip's. It then `asks` for the route to `wanted`, which
    is `found` in the cycle after it is `granted`.
    """

    chip: Signal
    i: stream.Interface
    o: stream.Interface
    asks: Signal
    wanted: Signal
    granted: Signal
    found: Signal

    def __init__(self) -> None:
        lookup = {"asks": Out(1), "wanted": Out(16), "granted": In(1), "found": In(PORT_BITS)}
        streams = {"i": In(stream.Signature(WORD)), "o": Out(stream.Signature(ROUTED_WORD))}
        super().__init__({"chip": In(16)} | streams | lookup)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # With a frame's first word held and its second at the input, the whole address is in view.
        word, held, decided, answered = register(WORD), Signal(), Signal(), Signal()
        target = register(PORT_BITS)
        prefix, destination = halves(self.i.p.data)
        m.d.comb += [
            self.o.valid.eq(held & decided),
            *copy(self.o.p, word, "data last"),
            self.o.p.port.eq(target),
            self.i.ready.eq(~held | fires(self.o)),
            self.wanted.eq(destination),
        ]
        with m.If(self.i.ready):
            m.d.sync += held.eq(self.i.valid)
        with m.If(fires(self.i)):
            m.d.sync += word.eq(self.i.payload)
        with m.If(fires(self.o) & word.last):
            m.d.sync += decided.eq(0)

        m.d.sync += answered.eq(self.granted)
        with m.If(answered):
            m.d.sync += [target.eq(self.found), decided.eq(1)]
        with m.Elif(self.asks):
            m.d.sync += self.asks.eq(~self.granted)
        with m.Elif(held & ~decided):
            of_a_chip = (halves(word.data)[1] == headers.MAC_PREFIX[0]) & (prefix == headers.MAC_PREFIX[1])
            passes = wire(m, of_a_chip & (destination != self.chip))
            m.d.sync += [target.eq(_HERE), decided.eq(~passes), self.asks.eq(passes)]

        if isinstance(platform, Guard):
            expected = register(1)
            with m.If(fires(self.i)):
                m.d.sync += expected.eq(parity(self.i.payload))
            platform.check(m, platform.inspects(self.o), parity(word) ^ expected)
        return m


class Crossbar(wiring.Component):
    """Take each port's frames to the port of their route, or `here`. Each output serves the ports in turn.

    A frame with no route is thrown away, and its port's bit of `unrouted` pulses.
    """

    chip: Signal
    i: list[stream.Interface]
    o: list[stream.Interface]
    here: stream.Interface
    lookup: Expression
    unrouted: Signal

    def __init__(self, ports: int) -> None:
        super().__init__(
            {
                "chip": In(16),
                "i": In(stream.Signature(WORD)).array(ports),
                "o": Out(flow(WORD)).array(ports),
                "here": Out(stream.Signature(WORD)),
                "lookup": Out(Lookup()),
                "unrouted": Out(ports),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ports = len(self.i)
        merges = {target: Merge(WORD, ports, end="last") for target in (_HERE, *range(1, ports + 1))}
        for (target, merge), output in zip(merges.items(), [self.here, *self.o], strict=True):
            m.submodules[f"merge{target}"] = merge
            m.d.comb += [output.valid.eq(merge.o.valid), output.payload.eq(merge.o.payload)]
            m.d.comb += merge.o.ready.eq(output.ready)

        m.submodules.arbiter = arbiter = RoundRobin(ports)
        steerings = [Steering() for _ in range(ports)]
        m.d.comb += [
            arbiter.requests.eq(Cat(steering.asks for steering in steerings)),
            arbiter.taken.eq(1),
            self.lookup.chip.valid.eq(arbiter.requests.any()),
            self.lookup.chip.payload.eq(one_hot_select(arbiter.grant, [each.wanted for each in steerings])),
        ]
        for port, steering in enumerate(steerings):
            m.submodules[f"steering{port}"] = steering
            wiring.connect(m, wiring.flipped(self.i[port]), steering.i)
            words, inputs = steering.o, {target: merge.i[port] for target, merge in merges.items()}
            for target, merged in inputs.items():
                m.d.comb += merged.valid.eq(words.valid & (words.p.port == target))
                m.d.comb += copy(merged.p, words.p, "data last")
            m.d.comb += [
                steering.chip.eq(self.chip),
                steering.granted.eq(arbiter.grant[port]),
                steering.found.eq(self.lookup.port),
                words.ready.eq((words.p.port == _NOWHERE) | any_of(each.ready for each in inputs.values())),
                self.unrouted[port].eq(words.valid & words.p.last & (words.p.port == _NOWHERE)),
            ]
        return m
