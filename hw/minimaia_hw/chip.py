"""The whole device."""

from amaranth import Cat, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .hub.axi import Axi, AxiLite
from .hub.hub import Hub, trace_signature
from .hub.read_queue import ReadQueue
from .noc.flits import mesh_of
from .noc.junction import Junction
from .noc.mesh import Direction
from .parts.logic import Expression
from .parts.repeated import Repeated
from .spec.config import Config
from .tile import Tile


class Chip(wiring.Component):
    """A hub and its tiles. No output depends combinationally on an input."""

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
        wiring.connect(m, wiring.flipped(self.s_axil), hub.s_axil)
        wiring.connect(m, hub.m_axi, wiring.flipped(self.m_axi))
        wiring.connect(m, hub.trace, wiring.flipped(self.trace))
        if self._config.is_cluster:
            self._add_mesh(m, hub)
        else:
            m.submodules.tile0 = tile = Tile(self._config)
            wiring.connect(m, hub.tiles[0], tile.hub)
            wiring.connect(m, tile.north, hub.link)
        m.d.comb += self.irq.eq(hub.irq)
        return m

    def _add_mesh(self, m: Module, hub: Hub) -> None:
        config, routers = self._config, []
        for number, side_band in enumerate(hub.tiles):
            node: Expression
            if number < config.tiles:
                m.submodules[f"tile{number}"] = node = Repeated("tile", lambda: Tile(config))
            else:
                m.submodules.hub_node = node = Tile(config, l2=True)
            routers.append(router := Junction(config, number))
            m.submodules[f"junction{number}"] = ResetInserter(side_band.reset)(router)
            wiring.connect(m, side_band, node.hub)
            wiring.connect(m, node.o, router.i[Direction.LOCAL])
            wiring.connect(m, router.o[Direction.LOCAL], node.i)
            m.d.comb += [node.node.eq(number), Cat(node.words).eq(Cat(router.words))]

        for one, way, other, back in mesh_of(config).links():
            wiring.connect(m, routers[one].o[way], routers[other].i[back])
            wiring.connect(m, routers[other].o[back], routers[one].i[way])
        reads = ReadQueue(config)
        m.submodules.read_queue = ResetInserter(hub.tiles[-1].reset)(reads)
        wiring.connect(m, routers[-1].o[Direction.NORTH].requests, reads.i)
        wiring.connect(m, reads.o, hub.link.requests)
        wiring.connect(m, hub.link.responses, routers[-1].i[Direction.NORTH].responses)
