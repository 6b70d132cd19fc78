"""A tile's registers and counters."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..guard.monitor import HEALTH
from ..parts.logic import Expression, assign, wire
from ..spec.config import SEMAPHORES, Config
from ..spec.rates import most_macs, top_rate
from ..spec.registers import COUNT_BITS, LINK_COUNTERS, QUEUE_BASE, QUEUE_STRIDE, SEMAPHORE_BASE, Queue, Tile
from ..sram.sram import most_accesses
from ..sync.semaphores import Action, SemaphorePort
from .bus import SideBand, read_mux
from .counters import CYCLE_COUNTERS, count_events
from .fetch import RING, SLOT_SHIFT
from .queue import QUEUE_STATUS


class TileRegisters(wiring.Component):
    """Answer the hub's accesses, count events, and sum up the queues' state for it."""

    hub: Expression
    rings: list[Expression]
    queues: list[Expression]
    verdicts: list[Signal]
    semaphores: Expression
    semaphore_value: Signal
    macs: Signal
    speed: Signal
    vector_ops: Signal
    sram_words: Signal
    conflict: Signal
    progress: Signal
    words: list[Signal]
    health: Expression

    def __init__(self, config: Config, *, l2: bool = False) -> None:
        self._engines, self._ecc = config.engines(config.tiles if l2 else 0), config.sram_ecc
        super().__init__(
            {
                "hub": In(SideBand()),
                "rings": Out(RING).array(len(self._engines)),
                "queues": In(QUEUE_STATUS).array(len(self._engines)),
                "verdicts": In(len(CYCLE_COUNTERS)).array(len(self._engines)),
                "semaphores": Out(SemaphorePort()),
                "semaphore_value": In(COUNT_BITS),
                "macs": In(range(most_macs(config) + 1)),
                "speed": In(range(exact_log2(top_rate(config)) + 1)),
                "vector_ops": In(range(config.vector_lanes + 1)),
                "sram_words": In(range(most_accesses(config, l2=l2) + 1)),
                "conflict": In(1),
                "progress": In(1),
                "words": In(2).array(len(LINK_COUNTERS) * config.has_mesh),
                **({"health": In(HEALTH)} if config.sram_ecc else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        hub, access = self.hub, self.hub.access
        m.d.sync += [
            hub.started.eq(Cat(queue.starts for queue in self.queues)),
            hub.completed.eq(Cat(queue.retires for queue in self.queues)),
            hub.idle.eq(Cat(queue.idle for queue in self.queues).all()),
            hub.quiet.eq(Cat(queue.idle | queue.blocked for queue in self.queues).all()),
            hub.faulted.eq(Cat(queue.fault_cause for queue in self.queues).any()),
            hub.progress.eq(self.progress | hub.completed.any()),
        ]

        readable: dict[int, Expression] = {}
        if self._ecc:
            health = self.health
            m.d.comb += hub.wiping.eq(health.wiping)
            with m.If(health.failed):
                m.d.sync += hub.faulted.eq(1)
            readable = {
                Tile.CORRECTED.offset: health.corrected,
                Tile.UNCORRECTABLE.offset: health.uncorrectable,
                Tile.LAST_CORRECTED.offset: health.last_corrected.as_value(),
                Tile.LAST_UNCORRECTABLE.offset: health.last_uncorrectable.as_value(),
                Tile.FAILED.offset: health.failed,
            }
        for engine, ring, queue in zip(self._engines, self.rings, self.queues, strict=True):
            base = QUEUE_BASE + QUEUE_STRIDE * engine
            readable |= {
                base + Queue.RING_BASE.offset: ring.base.shift_left(SLOT_SHIFT),
                base + Queue.RING_LOG2.offset: ring.log2,
                base + Queue.DOORBELL.offset: ring.doorbell,
                base + Queue.COMPLETED.offset: queue.completed,
                base + Queue.FAULT_CAUSE.offset: queue.fault_cause,
                base + Queue.FAULT_COMMAND.offset: queue.fault_command,
                base + Queue.FAULT_DETAIL.offset: queue.fault_detail,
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

        # In a soft reset the semaphores cannot answer, and so read as zero.
        page = access.address[exact_log2(4 * SEMAPHORES) :]
        is_semaphore = wire(m, (page == SEMAPHORE_BASE // (4 * SEMAPHORES)) & ~hub.reset)
        m.d.comb += assign(
            self.semaphores.steps[0],
            action=Mux(access.write, Action.SET, Action.NONE),
            semaphore=access.address[2:],
            amount=access.data,
        )
        is_counter, counted, count = self._count(m)
        word, counting = read_mux(m, access.address, readable), Signal()
        m.d.sync += hub.finish.eq(hub.start & ~is_semaphore & ~is_counter | self.semaphores.done)
        with m.If(hub.start):
            m.d.sync += [hub.data.eq(word), self.semaphores.valid.eq(is_semaphore), counting.eq(is_counter)]
        with m.If(self.semaphores.done):
            m.d.sync += [hub.data.eq(self.semaphore_value), self.semaphores.valid.eq(0)]
        with m.If(counting & counted):
            m.d.sync += [hub.data.eq(count), hub.finish.eq(1), counting.eq(0)]
        return m

    def _count(self, m: Module) -> tuple[Expression, Expression, Expression]:
        events: dict[int, Expression] = {
            Tile.MACS.offset: self.macs,
            Tile.COMMANDS.offset: sum(self.hub.completed),
            Tile.BANK_CONFLICTS.offset: self.conflict,
            Tile.SRAM_WORDS.offset: self.sram_words,
            Tile.VECTOR_OPS.offset: self.vector_ops,
            **{link.offset: words for link, words in zip(LINK_COUNTERS, self.words, strict=False)},
        }
        for counter, applies in zip((Tile.MACS_2X, Tile.MACS_4X), self.speed, strict=False):
            events[counter.offset] = Mux(applies, self.macs, 0)
        for engine, verdict in zip(self._engines, self.verdicts, strict=True):
            for counter, applies in zip(CYCLE_COUNTERS, verdict, strict=True):
                events[QUEUE_BASE + QUEUE_STRIDE * engine + counter.offset] = applies & self.hub.running
        return count_events(m, self.hub.access.address, events)
