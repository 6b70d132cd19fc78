"""A tile: four engines with their queues, semaphores, SRAM and a router."""

from itertools import chain

from amaranth import Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .control.bus import SideBand
from .control.counters import StallMeter
from .control.queue import CommandQueue
from .control.registers import TileRegisters
from .dma.channel import DmaChannel
from .noc.flits import Link, mesh_of, request_flit, response_flit
from .noc.interface import NetworkInterface
from .noc.mesh import Direction
from .noc.router import Router
from .parts.logic import Expression, any_of
from .spec.commands import Engine
from .spec.config import Config
from .sram.sram import Sram
from .sync.semaphores import Semaphores
from .tensor.unit import TensorUnit
from .vector.unit import VectorUnit


class Tile(wiring.Component):
    """The tile next to the hub, which its `north` link leads to. A soft reset spares only its counters."""

    hub: Expression
    north: Expression

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({"hub": In(SideBand()), "north": Out(Link(config))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, index = self._config, 0

        def block(name: str, component: wiring.Component) -> Expression:
            m.submodules[name] = ResetInserter(self.hub.reset)(component)
            return component

        m.submodules.registers = registers = TileRegisters(config)
        dma_in = block("dma_in", DmaChannel(config, inward=True))
        dma_out = block("dma_out", DmaChannel(config, inward=False))
        tensor = block("tensor", TensorUnit(config))
        vector = block("vector", VectorUnit(config))
        engines = {
            Engine.DMA_IN: dma_in,
            Engine.DMA_OUT: dma_out,
            Engine.TENSOR: tensor,
            Engine.VECTOR: vector,
        }

        readers = {
            Engine.TENSOR: [tensor.read],
            Engine.VECTOR: [vector.read],
            Engine.DMA_OUT: [dma_out.source, dma_out.indices],
            Engine.DMA_IN: [dma_in.indices],
        }
        writers = {
            Engine.TENSOR: [tensor.write],
            Engine.VECTOR: [vector.write],
            Engine.DMA_IN: [dma_in.destination],
        }
        reads, writes = (list(chain(*clients.values())) for clients in (readers, writers))
        sram = block("sram", Sram(config, readers=len(reads), writers=len(writes)))
        for client, port in zip(reads + writes, sram.reads + sram.writes, strict=True):
            wiring.connect(m, client, port)

        network = block("network", NetworkInterface(config, index))
        requests = block("request_router", Router(request_flit(config), mesh_of(config), index))
        responses = block("response_router", Router(response_flit(config), mesh_of(config), index))
        wiring.connect(m, dma_in.source, network.read)
        wiring.connect(m, dma_out.destination, network.write)
        wiring.connect(m, network.link.requests, requests.i[Direction.LOCAL])
        wiring.connect(m, requests.o[Direction.NORTH], wiring.flipped(self.north.requests))
        wiring.connect(m, wiring.flipped(self.north.responses), responses.i[Direction.NORTH])
        wiring.connect(m, responses.o[Direction.LOCAL], network.link.responses)

        semaphores = block("semaphores", Semaphores(2 * len(Engine) + 1))
        wiring.connect(m, registers.semaphores, semaphores.ports[-1])
        for engine, unit in engines.items():
            queue = block(f"{engine.name.lower()}_queue", CommandQueue(engine, config.word_bytes))
            wiring.connect(m, queue.engine, unit.queue)
            wiring.connect(m, queue.fetch, network.fetches[engine])
            wiring.connect(m, queue.waits, semaphores.ports[2 * engine])
            wiring.connect(m, queue.signals, semaphores.ports[2 * engine + 1])
            meter = StallMeter(uses_memory=isinstance(unit, DmaChannel))
            m.submodules[f"{engine.name.lower()}_meter"] = meter
            asked = [port.request for port in readers[engine] + writers.get(engine, [])]
            m.d.comb += [
                meter.queue.eq(queue.status),
                meter.working.eq(unit.queue.progress),
                meter.refused.eq(any_of(request.valid & ~request.ready for request in asked)),
                registers.verdicts[engine].eq(meter.verdict),
                queue.ring.eq(registers.rings[engine]),
                queue.halt.eq(self.hub.halt),
                queue.expired.eq(self.hub.expired),
                registers.queues[engine].eq(queue.status),
            ]

        wiring.connect(m, wiring.flipped(self.hub), registers.hub)
        m.d.comb += [
            network.pages.eq(self.hub.pages),
            registers.semaphore_value.eq(semaphores.value),
            registers.macs.eq(tensor.macs),
            registers.conflict.eq(sram.conflict),
            registers.progress.eq(
                any_of(unit.queue.progress for unit in engines.values()) | self.north.responses.valid
            ),
        ]
        return m
