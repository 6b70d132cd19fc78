"""The whole device."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .hub.axi import Axi, AxiLite
from .hub.hub import Hub, trace_signature
from .parts.logic import Expression
from .spec.config import Config
from .tile import Tile


class Chip(wiring.Component):
    """A hub and its tile. No output depends combinationally on an input."""

    s_axil: Expression
    m_axi: Expression
    irq: Signal
    trace: Expression

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "s_axil": In(AxiLite()),
                "m_axi": Out(Axi(config.word_bytes)),
                "irq": Out(1),
                "trace": Out(trace_signature(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.hub = hub = Hub(self._config)
        m.submodules.tile0 = tile = Tile(self._config)
        wiring.connect(m, wiring.flipped(self.s_axil), hub.s_axil)
        wiring.connect(m, hub.m_axi, wiring.flipped(self.m_axi))
        wiring.connect(m, hub.trace, wiring.flipped(self.trace))
        wiring.connect(m, hub.tiles[0], tile.hub)
        wiring.connect(m, tile.north, hub.link)
        m.d.comb += self.irq.eq(hub.irq)
        return m
