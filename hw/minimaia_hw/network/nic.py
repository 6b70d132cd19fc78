"""The whole NIC."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..control.bus import Page
from ..parts.logic import Expression, assign, bundle
from ..parts.ports import FAULT, OWNER_BITS, EnginePort, ReadPort, WritePort, first_fault
from ..parts.reset import ResetDomain
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import Config
from ..spec.registers import Fault
from ..sync.semaphores import SemaphorePort
from .framing import SEQUENCE_BITS
from .link_layer import LinkLayer
from .ports import Gmii
from .registers import NicRegisters
from .transport import Transport


class Nic(wiring.Component):
    """The engine of the hub's network queue: a transport, a link layer and their registers.

    `soft_reset` clears all but the counters. ACKs use nonces too, so those may run out while no command is
    in the NIC: that fault names the queue's `oldest` command that is not complete.
    """

    queue: Expression
    oldest: Signal
    page: Expression
    soft_reset: Signal
    read: Expression
    write: Expression
    semaphores: Expression
    gmii: list[Expression]

    def __init__(self, config: Config, *, sequence_bits: int = SEQUENCE_BITS) -> None:
        self._config, self._sequence_bits = config, sequence_bits
        super().__init__(
            {
                "queue": In(EnginePort()),
                "oldest": In(OWNER_BITS),
                "page": In(Page()),
                "soft_reset": In(1),
                "read": Out(ReadPort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "write": Out(WritePort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "semaphores": Out(SemaphorePort()),
                "gmii": Out(Gmii()).array(config.network_ports),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transport = Transport(self._config)
        link_layer = LinkLayer(self._config, sequence_bits=self._sequence_bits)
        soft = ResetDomain(m, "nic", self.soft_reset)
        m.submodules.transport = soft.over(transport, platform)
        m.submodules.link = soft.over(link_layer, platform)
        m.submodules.registers = registers = NicRegisters(len(self.gmii))
        link = link_layer.transport
        wiring.connect(m, wiring.flipped(self.page), registers.page)
        wiring.connect(m, wiring.flipped(self.queue.command), transport.queue.command)
        wiring.connect(m, transport.read, wiring.flipped(self.read))
        wiring.connect(m, transport.write, wiring.flipped(self.write))
        wiring.connect(m, transport.semaphores, wiring.flipped(self.semaphores))
        wiring.connect(m, transport.send, link.send)
        wiring.connect(m, transport.lookup, link.lookup)
        wiring.connect(m, link.receive, transport.receive)
        wiring.connect(m, registers.key, link.key)
        wiring.connect(m, registers.route, link.route)
        for port, pins in zip(link_layer.gmii, self.gmii, strict=True):
            wiring.connect(m, port, wiring.flipped(pins))

        spent = bundle(FAULT)
        m.d.comb += [
            registers.soft_reset.eq(self.soft_reset),
            registers.link.eq(link.events),
            registers.transport.eq(transport.events),
            transport.settings.eq(registers.settings),
            transport.room.eq(link.room),
            link.chip.eq(registers.settings.chip),
            link.generation.eq(registers.generation),
            *assign(spent, cause=Mux(link.spent, Fault.NONCES_SPENT, 0), owner=self.oldest),
            self.queue.fault.eq(first_fault(transport.queue.fault, spent)),
            self.queue.done.eq(transport.queue.done),
            self.queue.progress.eq(transport.queue.progress),
        ]
        return m
