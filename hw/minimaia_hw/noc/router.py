"""One plane of a five-port router."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.arbiter import Merge
from ..parts.buffers import Skid
from ..parts.logic import Expression, fires, wire
from .mesh import Direction, Mesh


class Router(wiring.Component):
    """Send each flit toward every node in its `nodes` set, along the row first.

    Ports are indexed by `Direction`; those that face the mesh's edge hold no logic. A flit for several
    nodes is copied to each port as that port becomes free, and must be a whole packet. Latency 2, one
    flit a cycle on each port, no combinational path.
    """

    i: list[stream.Interface]
    o: list[stream.Interface]

    def __init__(self, flit: Expression, mesh: Mesh, node: int) -> None:
        self._flit, self._mesh, self._node = flit, mesh, node
        port = stream.Signature(flit)
        super().__init__({"i": In(port).array(len(Direction)), "o": Out(port).array(len(Direction))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        routes = self._mesh.routes(self._node)
        turns = {entry: self._mesh.turns(self._node, entry) for entry in routes}

        lanes: dict[tuple[Direction, Direction], stream.Interface] = {}
        for way in routes:
            entries = [entry for entry in routes if way in turns[entry]]
            m.submodules[f"to_{way.name.lower()}"] = merge = Merge(self._flit, len(entries))
            wiring.connect(m, merge.o, wiring.flipped(self.o[way]))
            lanes |= {(entry, way): lane for entry, lane in zip(entries, merge.i, strict=True)}

        for entry, ways in turns.items():
            m.submodules[f"from_{entry.name.lower()}"] = buffer = Skid(self._flit)
            wiring.connect(m, wiring.flipped(self.i[entry]), buffer.i)
            sent = Signal(len(ways))
            owed = wire(m, Cat((buffer.o.p.nodes & routes[way]).any() for way in ways) & ~sent)
            for index, way in enumerate(ways):
                lane = lanes[entry, way]
                m.d.comb += [
                    lane.valid.eq(buffer.o.valid & owed[index]),
                    lane.payload.eq(buffer.o.payload),
                    lane.p.nodes.eq(buffer.o.p.nodes & routes[way]),
                ]
            sending = wire(m, Cat(fires(lanes[entry, way]) for way in ways))
            m.d.comb += buffer.o.ready.eq(owed == sending)
            with m.If(fires(buffer.o)):
                m.d.sync += sent.eq(0)
            with m.Else():
                m.d.sync += sent.eq(sent | sending)
        return m
