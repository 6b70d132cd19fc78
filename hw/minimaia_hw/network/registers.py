"""The NIC's registers and counters."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..control.bus import Page, read_mux
from ..control.counters import count_events
from ..parts.buffers import flow
from ..parts.logic import Expression
from ..spec.registers import PORT_COUNTERS, Network
from .ports import ROUTE, events_layout
from .records import EVENTS, SETTINGS


class NicRegisters(wiring.Component):
    """Answer the hub's accesses, and count the events of the `link` layer and the `transport`.

    `soft_reset` clears all but the counters. The key and the routes only pass through, and read as zero.
    """

    page: Expression
    soft_reset: Signal
    settings: data.View
    generation: Signal
    key: stream.Interface
    route: stream.Interface
    link: data.View
    transport: data.View

    def __init__(self, ports: int) -> None:
        super().__init__(
            {
                "page": In(Page()),
                "soft_reset": In(1),
                "settings": Out(SETTINGS),
                "generation": Out(16),
                "key": Out(flow(32)),
                "route": Out(flow(ROUTE)),
                "link": In(events_layout(ports)),
                "transport": In(EVENTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        page, access, link, transport = self.page, self.page.access, self.link, self.transport
        settings = {getattr(Network, name.upper()).offset: self.settings[name] for name, _ in SETTINGS}
        settings[Network.GENERATION.offset] = self.generation
        m.d.comb += [self.key.payload.eq(access.data), self.route.payload.eq(access.data)]
        with m.If(self.soft_reset):
            m.d.sync += [setting.eq(0) for setting in settings.values()]
        with m.Elif(page.start & access.write), m.Switch(access.address[2:]):
            for offset, setting in settings.items():
                with m.Case(offset // 4):
                    m.d.sync += setting.eq(access.data)
            with m.Case(Network.KEY.offset // 4):
                m.d.comb += self.key.valid.eq(1)
            with m.Case(Network.ROUTE.offset // 4):
                m.d.comb += self.route.valid.eq(1)

        events = {
            Network.FRAMES: link.frames,
            Network.RESENT: transport.resent,
            Network.RECEIVED: link.received,
            Network.DAMAGED: link.damaged,
            Network.REJECTED: link.rejected + transport.rejected,
            Network.DUPLICATES: transport.duplicates,
            Network.DROPPED: link.dropped + transport.dropped,
            Network.FORWARDED: link.forwarded,
            **dict(zip(PORT_COUNTERS, link.port_bytes, strict=False)),
        }
        is_counter, counted, count = count_events(
            m, access.address, {counter.offset: event for counter, event in events.items()}
        )
        word, counting = read_mux(m, access.address, settings), Signal()
        m.d.sync += page.finish.eq(page.start & ~is_counter)
        with m.If(page.start):
            m.d.sync += [page.data.eq(word), counting.eq(is_counter)]
        with m.If(counting & counted):
            m.d.sync += [page.data.eq(count), page.finish.eq(1), counting.eq(0)]
        return m
