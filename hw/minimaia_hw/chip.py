"""The whole device."""

from amaranth import Cat, Elaboratable, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .hub.axi import Axi, AxiLite
from .hub.hub import Hub, trace_signature
from .hub.read_queue import ReadQueue
from .noc.flits import mesh_of
from .noc.junction import Junction
from .noc.mesh import Direction
from .parts.guard import Guard, Report
from .parts.logic import Expression, any_of
from .parts.repeated import Repeated
from .spec.config import Config
from .spec.registers import Site
from .tile import NEARBY, Tile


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
        hub = Hub(self._config)
        memory_port = self._add(m, "hub", hub, Site.MEMORY_PORT)
        wiring.connect(m, wiring.flipped(self.s_axil), hub.s_axil)
        wiring.connect(m, hub.m_axi, wiring.flipped(self.m_axi))
        wiring.connect(m, hub.trace, wiring.flipped(self.trace))
        if self._config.is_cluster:
            self._add_mesh(m, hub, memory_port)
        else:
            m.submodules.tile0 = tile = Tile(self._config)
            wiring.connect(m, hub.tiles[0], tile.hub)
            wiring.connect(m, tile.north, hub.link)
            _report(m, tile, memory_port)
        m.d.comb += self.irq.eq(hub.irq)
        return m

    def _add(self, m: Module, name: str, block: Elaboratable, site: Site) -> list[Report]:
        """Add a block that lies in no node. Returns the reports of its buffers."""
        reports: list[Report] = []
        m.submodules[name] = Guard(site, None, reports).over(block) if self._config.sram_ecc else block
        return reports

    def _add_mesh(self, m: Module, hub: Hub, memory_port: list[Report]) -> None:
        config, routers = self._config, []
        for number, side_band in enumerate(hub.tiles):
            node: Expression
            if number < config.tiles:
                m.submodules[f"tile{number}"] = node = Repeated("tile", lambda: Tile(config))
            else:
                m.submodules.hub_node = node = Tile(config, l2=True)
            routers.append(router := Junction(config, number))
            # Under one name in every junction, or their equal buffers would be different Verilog modules.
            reset = Signal(name="reset")
            m.d.comb += reset.eq(side_band.reset)
            reports = self._add(m, f"junction{number}", ResetInserter(reset)(router), Site.NOC)
            if number < config.tiles:
                _report(m, node, reports)
            wiring.connect(m, side_band, node.hub)
            wiring.connect(m, node.o, router.i[Direction.LOCAL])
            wiring.connect(m, router.o[Direction.LOCAL], node.i)
            m.d.comb += [node.node.eq(number), Cat(node.words).eq(Cat(router.words))]

        for one, way, other, back in mesh_of(config).links():
            wiring.connect(m, routers[one].o[way], routers[other].i[back])
            wiring.connect(m, routers[other].o[back], routers[one].i[way])
        reads = ReadQueue(config)
        reports += self._add(m, "read_queue", ResetInserter(hub.tiles[-1].reset)(reads), Site.MEMORY_PORT)
        _report(m, node, reports + memory_port)
        wiring.connect(m, routers[-1].o[Direction.NORTH].requests, reads.i)
        wiring.connect(m, reads.o, hub.link.requests)
        wiring.connect(m, hub.link.responses, routers[-1].i[Direction.NORTH].responses)


def _report(m: Module, node: Expression, reports: list[Report]) -> None:
    for bit, site in enumerate(NEARBY):
        if alarms := [report.uncorrectable for report in reports if report.site is site]:
            m.d.comb += node.alarms[bit].eq(any_of(alarms))
