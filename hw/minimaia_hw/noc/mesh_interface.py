"""The network interface of a node in a mesh, whose transfers may reach other nodes' SRAM."""

from amaranth import Array, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In

from ..guard.parity import add_parity
from ..parts.buffers import Fifo, flow, ram
from ..parts.guard import Guard
from ..parts.logic import Expression, assign, copy, fires, wire
from ..parts.ports import OWNER_BITS
from ..spec.config import Config
from ..spec.registers import Fault
from .flits import BURST_BITS, Client, place_layout, target_bits
from .interface import NetworkInterface

_OWNERS = 1 << OWNER_BITS


class MeshInterface(NetworkInterface):
    """`sources` and `destinations` give each DMA command's `nodes`, before any of its accesses.

    Reads from two places could overtake one another, so those from a new place wait until the earlier ones
    are back. Writes to SRAM are single flits, which routers can copy. A command's writes are done once every
    destination has answered its last.
    """

    place: data.View
    sources: stream.Interface
    destinations: stream.Interface

    def __init__(self, config: Config, queues: int) -> None:
        command = flow(data.StructLayout({"owner": OWNER_BITS, "nodes": target_bits(config)}))
        place = In(place_layout(config))
        super().__init__(config, queues, place=place, sources=In(command), destinations=In(command))

    def elaborate(self, platform: object) -> Module:
        self._tables: dict[str, tuple[Memory, stream.Interface]] = {}
        m = super().elaborate(platform)
        if isinstance(platform, Guard):
            for name, (table, request) in self._tables.items():
                add_parity(m, platform, name, [table], used=platform.inspects(request))
        return m

    def _own_node(self) -> Expression:
        return self.place.node

    def _memory(self) -> Expression:
        return self.place.hub.shift_left(1)

    def _admit_read(self, m: Module, out: stream.Interface, reading: Signal) -> Expression:
        request = self.read.request
        nodes = self._look_up(m, "sources", self.sources, request)
        source = Signal.like(nodes)
        with m.If(fires(request)):
            m.d.sync += source.eq(nodes)
        m.d.comb += out.p.nodes.eq(Mux(source.any(), source, self._memory()))
        offered = self._reaches(m, self.read, request.valid, nodes)
        return wire(m, offered & ((nodes == source) | (reading == 0)))

    def _send_writes(self, m: Module, out: stream.Interface) -> None:
        request = self.write.request
        nodes = self._look_up(m, "destinations", self.destinations, request)
        offered = self._reaches(m, self.write, request.valid & ~request.p.empty, nodes)
        packets = self._whole_packets(m, out)
        m.d.comb += [
            packets.valid.eq(offered),
            request.ready.eq(fires(packets) | request.p.empty),
            *copy(packets.p, request.p, "data strobe word"),
            *assign(
                packets.p,
                write=1,
                nodes=Mux(nodes.any(), nodes, self._memory()),
                tail=nodes.any() | request.p.tail | request.p.word[:BURST_BITS].all(),
            ),
            *assign(
                packets.p.sender,
                node=self.place.node,
                client=Client.DMA_WRITE,
                owner=request.p.owner,
                end=request.p.end,
            ),
        ]
        self._complete(m, Mux(request.p.empty, 0, Mux(nodes.any(), sum(nodes), 1)))

    def _whole_packets(self, m: Module, out: stream.Interface) -> stream.Interface:
        """A stream into `out` that holds each burst until it is whole, so that a slow one blocks no link."""
        depth = 2 << BURST_BITS
        m.submodules.packets = packets = Fifo(out.payload.shape(), depth)
        whole = Signal(range(depth + 2))
        m.d.sync += whole.eq(whole + (fires(packets.i) & packets.i.p.tail) - (fires(out) & out.p.tail))
        m.d.comb += [
            out.valid.eq(packets.o.valid & whole.any()),
            packets.o.ready.eq(fires(out)),
            out.payload.eq(packets.o.payload),
        ]
        return packets.i

    def _complete(self, m: Module, answers: Expression) -> None:
        """Pulse `done` for each command in turn, once it has had its number of `answers`."""
        request, count = self.write.request, range(target_bits(self._config) + 1)
        m.submodules.ended = ended = Fifo(data.StructLayout({"owner": OWNER_BITS, "answers": count}), _OWNERS)
        received = Array(Signal(count, name=f"received{owner}") for owner in range(_OWNERS))
        oldest, answered = ended.o.p, self.link.responses.p.sender.owner
        m.d.comb += [
            ended.i.valid.eq(fires(request) & request.p.end),
            *assign(ended.i.p, owner=request.p.owner, answers=answers),
            ended.o.ready.eq(self.write.done),
        ]
        m.d.sync += self.write.done.eq(0)
        with m.If(self._receive(m, Client.DMA_WRITE, self.write)):
            m.d.sync += received[answered].eq(received[answered] + 1)
        with m.If(ended.o.valid & ~self.write.done):
            with m.If(received[oldest.owner] == oldest.answers):
                m.d.sync += [self.write.done.eq(1), received[oldest.owner].eq(0)]

    def _look_up(self, m: Module, name: str, commands: stream.Interface, request: Expression) -> Expression:
        m.submodules[name] = table = ram(len(commands.p.nodes), _OWNERS, style="distributed")
        write, read = table.write_port(), table.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(commands.valid),
            write.addr.eq(commands.p.owner),
            write.data.eq(commands.p.nodes),
            read.addr.eq(request.p.owner),
        ]
        self._tables[name] = table, request
        return read.data

    def _reaches(self, m: Module, port: Expression, wanted: Expression, nodes: Signal) -> Expression:
        """Whether the access is `wanted` and lies in every one of `nodes`. If it does not, it is a fault."""
        config, request = self._config, port.request.p
        address = request.word.shift_left(self._offset_bits)
        in_tiles, in_hub = (nodes & self.place.tiles).any(), (nodes & self.place.hub).any()
        outside = wire(
            m,
            Mux(
                nodes.any(),
                in_tiles & (address >= config.sram_bytes) | in_hub & (address >= config.l2_bytes),
                self._past_the_end(request.word),
            ),
        )
        m.d.comb += assign(port.fault, owner=request.owner, detail=address)
        with m.If(wanted & outside):
            m.d.comb += port.fault.cause.eq(Mux(nodes.any(), Fault.SRAM_RANGE, Fault.MEMORY_RANGE))
        return wire(m, wanted & ~outside)
