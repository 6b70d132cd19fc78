"""The whole device."""

from collections.abc import Callable
from functools import partial

from amaranth import Cat, Fragment, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .hub.axi import ATTRIBUTES, Axi, AxiLite
from .hub.hub import Hub, trace_signature
from .hub.read_queue import ReadQueue
from .network.ports import Gmii
from .noc.flits import mesh_of, place_of
from .noc.mesh import Direction
from .parts.guard import Guard, Report
from .parts.logic import Expression, any_of
from .parts.repeated import repeated
from .parts.reset import ResetDomain
from .spec.config import Config
from .spec.registers import Site
from .tile import Tile, incoming, outgoing

NODES: dict[str, Callable[[Config], Tile]] = {"tile": Tile, "hub_node": partial(Tile, l2=True)}
"""The kinds of node that a mesh is made of."""


class Chip(wiring.Component):
    """A hub and its tiles, and Ethernet ports from `gmii0` on.

    No output depends combinationally on an input.
    """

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
                **{f"gmii{port}": Out(Gmii()) for port in range(config.network_ports)},
                # Last, for the designs that connect ports by position and leave these out.
                **{name: Out(width) for name, width in ATTRIBUTES.items()},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        reports: list[Report] = []
        guard = Guard(Site.MEMORY_PORT, None, reports) if config.sram_ecc else None
        hub = Hub(config)
        m.submodules.hub = Fragment.get(hub, guard)
        wiring.connect(m, wiring.flipped(self.s_axil), hub.s_axil)
        wiring.connect(m, hub.m_axi, wiring.flipped(self.m_axi))
        wiring.connect(m, hub.trace, wiring.flipped(self.trace))
        m.d.comb += self.irq.eq(hub.irq)
        for channel in ("m_axi_aw", "m_axi_ar"):
            cache, prot = getattr(self, f"{channel}cache"), getattr(self, f"{channel}prot")
            m.d.comb += Cat(cache, prot).eq(hub.attributes)
        if config.has_mesh:
            nearest = self._add_mesh(m, hub, guard)
        else:
            m.submodules.tile0 = nearest = Tile(config)
            wiring.connect(m, hub.tiles[0], nearest.hub)
            wiring.connect(m, nearest.north, hub.link)
        if reports:
            m.d.comb += nearest.alarm.eq(any_of(report.uncorrectable for report in reports))
        return m

    def _add_mesh(self, m: Module, hub: Hub, guard: Guard | None) -> Tile:
        """Returns the hub's node."""
        config, mesh = self._config, mesh_of(self._config)
        kinds = ["tile"] * config.tiles + ["hub_node"]
        nodes = [NODES[kind](config) for kind in kinds]
        # One tile has no code to share, and within the chip's own netlist its place is a constant.
        if config.is_cluster:
            nodes = list(map(repeated, kinds, nodes))
        hub_node = nodes[-1]
        for number, (node, side_band) in enumerate(zip(nodes, hub.tiles, strict=True)):
            m.submodules["hub_node" if node is hub_node else f"tile{number}"] = node
            wiring.connect(m, side_band, node.hub)
            m.d.comb += node.place.eq(place_of(config, number))
        for one, way, other, back in mesh.links():
            wiring.connect(m, getattr(nodes[one], outgoing(way)), getattr(nodes[other], incoming(back)))
            wiring.connect(m, getattr(nodes[other], outgoing(back)), getattr(nodes[one], incoming(way)))

        if config.network_ports:
            wiring.connect(m, hub.nic_page, hub_node.nic_page)
            for port, pins in enumerate(hub_node.gmii):
                wiring.connect(m, pins, wiring.flipped(getattr(self, f"gmii{port}")))

        reads = ReadQueue(config)
        m.submodules.read_queue = ResetDomain(m, "reads", hub.tiles[-1].reset).over(reads, guard)
        wiring.connect(m, getattr(hub_node, outgoing(Direction.NORTH)).requests, reads.i)
        wiring.connect(m, reads.o, hub.link.requests)
        wiring.connect(m, hub.link.responses, getattr(hub_node, incoming(Direction.NORTH)).responses)
        return hub_node
