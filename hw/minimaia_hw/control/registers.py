"""A tile's registers and counters."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.logic import Expression, assign, wire
from ..spec.commands import Engine
from ..spec.config import SEMAPHORES, Config
from ..spec.registers import COUNT_BITS, QUEUE_BASE, QUEUE_STRIDE, SEMAPHORE_BASE, Queue, Tile
from ..sync.semaphores import Action, SemaphorePort
from .bus import SideBand, counter, read_mux
from .fetch import RING, SLOT_SHIFT
from .queue import QUEUE_STATUS


class TileRegisters(wiring.Component):
    """Answer the hub's accesses, count events, and sum up the queues' state for it."""

    hub: Expression
    rings: list[Expression]
    queues: list[Expression]
    semaphores: Expression
    semaphore_value: Signal
    macs: Signal
    conflict: Signal
    progress: Signal

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "hub": In(SideBand()),
                "rings": Out(RING).array(len(Engine)),
                "queues": In(QUEUE_STATUS).array(len(Engine)),
                "semaphores": Out(SemaphorePort()),
                "semaphore_value": In(COUNT_BITS),
                "macs": In(range(config.macs_per_cycle // config.tiles + 1)),
                "conflict": In(1),
                "progress": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        hub, access = self.hub, self.hub.access
        retiring = Signal(len(Engine))
        m.d.sync += [
            retiring.eq(Cat(queue.retires for queue in self.queues)),
            hub.idle.eq(Cat(queue.idle for queue in self.queues).all()),
            hub.quiet.eq(Cat(queue.idle | queue.blocked for queue in self.queues).all()),
            hub.faulted.eq(Cat(queue.fault_cause for queue in self.queues).any()),
            hub.progress.eq(self.progress | retiring.any()),
        ]

        readable = {
            Tile.MACS.offset: counter(m, self.macs),
            Tile.COMMANDS.offset: counter(m, sum(retiring)),
            Tile.BANK_CONFLICTS.offset: counter(m, self.conflict),
        }
        for engine, ring, queue in zip(Engine, self.rings, self.queues, strict=True):
            base = QUEUE_BASE + QUEUE_STRIDE * engine
            readable |= {
                base + Queue.RING_BASE.offset: ring.base.shift_left(SLOT_SHIFT),
                base + Queue.RING_LOG2.offset: ring.log2,
                base + Queue.DOORBELL.offset: ring.doorbell,
                base + Queue.COMPLETED.offset: queue.completed,
                base + Queue.FAULT_CAUSE.offset: queue.fault_cause,
                base + Queue.FAULT_COMMAND.offset: queue.fault_command,
                base + Queue.FAULT_DETAIL.offset: queue.fault_detail,
                base + Queue.BUSY_CYCLES.offset: counter(m, queue.busy),
            }
            with m.If(hub.reset):
                m.d.sync += ring.eq(0)
            with m.Elif(hub.start & access.write), m.Switch(access.address[2:]):
                with m.Case((base + Queue.RING_BASE.offset) // 4):
                    m.d.sync += ring.base.eq(access.data[SLOT_SHIFT:])
                with m.Case((base + Queue.RING_LOG2.offset) // 4):
                    m.d.sync += ring.log2.eq(access.data)
                with m.Case((base + Queue.DOORBELL.offset) // 4):
                    m.d.sync += ring.doorbell.eq(access.data)

        is_semaphore = wire(
            m, access.address[exact_log2(4 * SEMAPHORES) :] == SEMAPHORE_BASE // (4 * SEMAPHORES)
        )
        m.d.comb += assign(
            self.semaphores.steps[0],
            action=Mux(access.write, Action.SET, Action.NONE),
            semaphore=access.address[2:],
            amount=access.data,
        )
        word = read_mux(m, access.address, readable)
        m.d.sync += hub.finish.eq(hub.start & ~is_semaphore | self.semaphores.done)
        with m.If(hub.start):
            m.d.sync += [hub.data.eq(word), self.semaphores.valid.eq(is_semaphore)]
        with m.If(self.semaphores.done):
            m.d.sync += [hub.data.eq(self.semaphore_value), self.semaphores.valid.eq(0)]
        return m
