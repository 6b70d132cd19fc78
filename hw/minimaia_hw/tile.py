"""A tile: four engines with their queues, semaphores, SRAM and a router."""

from itertools import chain

from amaranth import Cat, Fragment, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .control.bus import Page, SideBand
from .control.counters import StallMeter
from .control.queue import CommandQueue
from .control.registers import TileRegisters
from .dma.channel import DmaChannel
from .guard.monitor import Monitor
from .network.nic import Nic
from .network.ports import Gmii
from .noc.flits import Link, Planes, mesh_of, place_layout, request_flit, response_flit, target_bits
from .noc.interface import NetworkInterface
from .noc.junction import Junction
from .noc.mesh import Direction
from .noc.mesh_interface import MeshInterface
from .noc.router import Router
from .noc.server import Server
from .parts.guard import SWEEP, Guard, Report
from .parts.logic import Expression, any_of, assign, bundle, fires, layout_of
from .parts.reset import ResetDomain
from .spec.commands import AnyEngine, Dma, Engine, HubEngine
from .spec.config import ACCUMULATOR_ROWS, Config
from .spec.registers import Site
from .sram.sram import Sram
from .sync.messenger import Messenger
from .sync.semaphores import Semaphores
from .tensor.unit import TensorUnit
from .vector.unit import VectorUnit

_Clients = dict[AnyEngine, list[Expression]]
"""Each engine's ports on SRAM."""


def incoming(way: Direction) -> str:
    return f"from_{way.name.lower()}"


def outgoing(way: Direction) -> str:
    return f"to_{way.name.lower()}"


class Tile(wiring.Component):
    """The hub of a mesh has such a node too, with `l2` for its SRAM and no tensor unit.

    Only with Ethernet ports does that have a vector unit, and the NIC, with its `nic_page` and `gmii`.

    A lone tile has one link, `north` to memory. The tiles of all clusters are alike: each is told its
    `place`, and has links such as `to_east` and `from_east`. `alarm` reports an error in the memory port's
    buffers. A soft reset spares only the counters, and the record of errors that ECC brings.

    No output depends combinationally on an input.
    """

    hub: Expression
    nic_page: Expression
    gmii: list[Expression]
    north: Expression
    place: Expression
    alarm: Signal

    def __init__(self, config: Config, *, l2: bool = False) -> None:
        self._config, self._l2 = config, l2
        self._turns = mesh_of(config).turns(config.tiles if l2 else 0)
        in_mesh = {"place": In(place_layout(config))}
        for way in self._turns:
            if way is not Direction.LOCAL:
                in_mesh |= {incoming(way): In(Planes(config)), outgoing(way): Out(Planes(config))}
        with_nic = {"nic_page": In(Page()), "gmii": Out(Gmii()).array(config.network_ports)}
        super().__init__(
            {
                "hub": In(SideBand()),
                **(in_mesh if config.has_mesh else {"north": Out(Link(config))}),
                **(with_nic if l2 and config.network_ports else {}),
                **({"alarm": In(1)} if config.sram_ecc else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, queues = self._config, self._config.engines(self._config.tiles if self._l2 else 0)
        self._sweep, self._soft = bundle(SWEEP), ResetDomain(m, "engines", self.hub.reset)
        nodes = self.place.tiles | self.place.hub if config.has_mesh else 0
        self._reports: list[Report] = []
        m.submodules.registers = registers = TileRegisters(config, l2=self._l2)
        status = registers.queues
        dma_in = self._engine(m, DmaChannel(config, inward=True), Site.DMA_IN, status[Engine.DMA_IN])
        dma_out = self._engine(m, DmaChannel(config, inward=False), Site.DMA_OUT, status[Engine.DMA_OUT])
        m.d.comb += [dma_in.nodes.eq(nodes), dma_out.nodes.eq(nodes)]
        engines: dict[AnyEngine, Expression] = {Engine.DMA_IN: dma_in, Engine.DMA_OUT: dma_out}
        readers: _Clients = {
            Engine.DMA_OUT: [dma_out.source, dma_out.indices],
            Engine.DMA_IN: [dma_in.indices],
        }
        writers: _Clients = {Engine.DMA_IN: [dma_in.destination]}
        own_readers: _Clients = {}
        own_writers: _Clients = {}
        if not self._l2:
            tensor = engines[Engine.TENSOR] = self._block(m, "tensor", TensorUnit(config), Site.TENSOR)
            own_readers[Engine.TENSOR], own_writers[Engine.TENSOR] = list(tensor.reads), [tensor.write]
            m.d.comb += [registers.macs.eq(tensor.macs), registers.speed.eq(tensor.speed)]
        elif config.network_ports:
            nic = engines[HubEngine.NETWORK] = self._add_nic(m)
            own_readers[HubEngine.NETWORK], own_writers[HubEngine.NETWORK] = [nic.read], [nic.write]
        if Engine.VECTOR in queues:
            vector = engines[Engine.VECTOR] = VectorUnit(
                config, config.lanes(config.tiles if self._l2 else 0)
            )
            self._engine(m, vector, Site.VECTOR, status[Engine.VECTOR])
            own_readers[Engine.VECTOR], own_writers[Engine.VECTOR] = [vector.read], [vector.write]
            m.d.comb += registers.vector_ops.eq(vector.operations)
        readers, writers = own_readers | readers, own_writers | writers

        reads, writes = (list(chain(*clients.values())) for clients in (readers, writers))
        if config.has_mesh:
            server = self._block(m, "server", Server(config))
            reads, writes = [*reads, server.read], [*writes, server.write]
        sram = self._block(
            m, "sram", Sram(config, readers=len(reads), writers=len(writes), l2=self._l2), Site.SRAM
        )
        for client, port in zip(reads + writes, sram.reads + sram.writes, strict=True):
            wiring.connect(m, client, port)

        messenger = self._block(m, "messenger", Messenger(config, len(queues))) if config.has_mesh else None
        network = self._block(
            m, "network", (MeshInterface if messenger else NetworkInterface)(config, len(queues))
        )
        wiring.connect(m, dma_in.source, network.read)
        wiring.connect(m, dma_out.destination, network.write)
        if messenger:
            _tell_places(m, dma_in.queue.command, network.sources)
            _tell_places(m, dma_out.queue.command, network.destinations)
            self._join_mesh(m, network, server, messenger, registers)
        else:
            self._join_hub(m, network)

        has_nic = self._l2 and config.network_ports > 0
        semaphores = self._block(
            m, "semaphores", Semaphores(2 * len(engines) + 1 + config.has_mesh + has_nic), Site.SEMAPHORES
        )
        wiring.connect(m, registers.semaphores, semaphores.ports[-1])
        if messenger:
            wiring.connect(m, messenger.remote, semaphores.ports[-2])
        if has_nic:
            wiring.connect(m, nic.semaphores, semaphores.ports[-3])
            m.d.comb += nic.oldest.eq(status[HubEngine.NETWORK].completed)
        halt, expired = Signal(), Signal()
        m.d.sync += [halt.eq(self.hub.halt), expired.eq(self.hub.expired), network.pages.eq(self.hub.pages)]
        for engine, unit in engines.items():
            name = engine.name.lower()
            queue = self._block(
                m,
                f"{name}_queue",
                CommandQueue(engine, config.word_bytes, target_bits(config)),
                Site.COMMANDS,
            )
            wiring.connect(m, queue.engine, unit.queue)
            wiring.connect(m, queue.fetch, network.fetches[engine])
            wiring.connect(m, queue.waits, semaphores.ports[2 * engine])
            if messenger:
                wiring.connect(m, queue.signals, messenger.signals[engine])
                m.d.comb += messenger.targets[engine].eq(queue.targets)
            signals = messenger.local[engine] if messenger else queue.signals
            wiring.connect(m, signals, semaphores.ports[2 * engine + 1])
            m.submodules[f"{name}_meter"] = meter = StallMeter(uses_memory=isinstance(unit, DmaChannel))
            asked = [port.request for port in readers[engine] + writers.get(engine, [])]
            m.d.comb += [
                meter.queue.eq(queue.status),
                meter.working.eq(unit.queue.progress),
                meter.refused.eq(any_of(request.valid & ~request.ready for request in asked)),
                registers.verdicts[engine].eq(meter.verdict),
                queue.ring.eq(registers.rings[engine]),
                queue.nodes.eq(nodes),
                queue.halt.eq(halt),
                queue.expired.eq(expired),
                registers.queues[engine].eq(queue.status),
            ]

        wiring.connect(m, wiring.flipped(self.hub), registers.hub)
        answers = network.link.responses if messenger else self.north.responses
        m.d.comb += [
            registers.semaphore_value.eq(semaphores.value),
            registers.conflict.eq(sram.conflict),
            registers.sram_words.eq(sram.accesses),
            registers.progress.eq(any_of(unit.queue.progress for unit in engines.values()) | answers.valid),
        ]
        if config.sram_ecc:
            self._monitor(m, registers, max(sram.depth, ACCUMULATOR_ROWS, config.network_chips * has_nic))
        return m

    def _block(self, m: Module, name: str, component: wiring.Component, site: Site = Site.NOC) -> Expression:
        m.submodules[name] = self._soft.over(component, self._guard(site))
        return component

    def _engine(self, m: Module, unit: Expression, site: Site, status: Expression) -> Expression:
        """An engine that is at rest between commands. A pod has many, and its simulator skips them then."""
        name, domain = site.name.lower(), self._soft
        if self._config.network_ports:
            awake = unit.queue.command.valid | status.busy | self._sweep.wiping
            domain = ResetDomain(m, name, self.hub.reset, awake=awake)
        m.submodules[name] = domain.over(unit, self._guard(site))
        return unit

    def _guard(self, site: Site) -> Guard | None:
        return Guard(site, self._sweep, self._reports) if self._config.sram_ecc else None

    def _add_nic(self, m: Module) -> Nic:
        """It applies the soft reset itself, as its counters outlast that."""
        nic = Nic(self._config)
        m.submodules.nic = Fragment.get(nic, self._guard(Site.NETWORK))
        m.d.comb += nic.soft_reset.eq(self.hub.reset)
        wiring.connect(m, wiring.flipped(self.nic_page), nic.page)
        for port, pins in zip(nic.gmii, self.gmii, strict=True):
            wiring.connect(m, port, wiring.flipped(pins))
        return nic

    def _monitor(self, m: Module, registers: TileRegisters, rows: int) -> None:
        memory_port = Report(Site.MEMORY_PORT, uncorrectable=self.alarm)
        m.submodules.monitor = monitor = Monitor([memory_port, *self._reports], rows)
        m.d.comb += [
            monitor.soft_reset.eq(self.hub.reset),
            self._sweep.eq(monitor.sweep),
            registers.health.eq(monitor.health),
        ]

    def _join_hub(self, m: Module, network: NetworkInterface) -> None:
        config = self._config
        requests = self._block(m, "request_router", Router(request_flit(config), self._turns))
        responses = self._block(m, "response_router", Router(response_flit(config), self._turns))
        for way, nodes in mesh_of(config).routes(0).items():
            m.d.comb += [requests.routes[way].eq(nodes), responses.routes[way].eq(nodes)]
        wiring.connect(m, network.link.requests, requests.i[Direction.LOCAL])
        wiring.connect(m, requests.o[Direction.NORTH], wiring.flipped(self.north.requests))
        wiring.connect(m, wiring.flipped(self.north.responses), responses.i[Direction.NORTH])
        wiring.connect(m, responses.o[Direction.LOCAL], network.link.responses)

    def _join_mesh(
        self,
        m: Module,
        network: MeshInterface,
        server: Server,
        messenger: Messenger,
        registers: TileRegisters,
    ) -> None:
        junction = self._block(m, "junction", Junction(self._config, self._turns))
        for way in self._turns:
            if way is not Direction.LOCAL:
                wiring.connect(m, wiring.flipped(getattr(self, incoming(way))), junction.i[way])
                wiring.connect(m, junction.o[way], wiring.flipped(getattr(self, outgoing(way))))
        leaving, arriving = junction.i[Direction.LOCAL], junction.o[Direction.LOCAL]
        wiring.connect(m, network.link.requests, leaving.requests)
        wiring.connect(m, arriving.responses, network.link.responses)
        wiring.connect(m, arriving.requests, server.requests)
        wiring.connect(m, server.responses, leaving.responses)
        wiring.connect(m, messenger.o, leaving.messages)
        wiring.connect(m, arriving.messages, messenger.i)
        m.d.comb += [
            junction.routes.eq(self.place.routes),
            network.place.eq(self.place),
            messenger.node.eq(self.place.node),
            Cat(registers.words).eq(Cat(junction.words)),
        ]


def _tell_places(m: Module, command: stream.Interface, places: stream.Interface) -> None:
    body = layout_of(Dma)(command.p.body[: layout_of(Dma).size])
    m.d.comb += [places.valid.eq(fires(command)), *assign(places.p, owner=command.p.owner, nodes=body.node)]
