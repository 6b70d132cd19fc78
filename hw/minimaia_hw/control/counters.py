"""Counting events, and where an engine's cycles go."""

from collections.abc import Mapping, Sequence

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..parts.buffers import ram
from ..parts.logic import Expression, Stage, wire
from ..spec.registers import COUNTER_BITS, Queue
from .queue import QUEUE_STATUS

CYCLE_COUNTERS = (
    Queue.BUSY_CYCLES,
    Queue.SEMAPHORE_STALLS,
    Queue.BANK_STALLS,
    Queue.MEMORY_STALLS,
    Queue.EMPTY_CYCLES,
)


class Counters(wiring.Component):
    """Long counters that share one adder and a RAM: each gathers events in a few bits until its turn.

    `total` is the value of counter `index`, up to three cycles ago. The turns go round in at most 32 cycles.
    """

    events: data.View
    index: Signal
    total: Signal

    def __init__(self, widths: Sequence[int]) -> None:
        self._widths = widths
        events = data.FlexibleLayout(
            sum(widths), {i: data.Field(width, sum(widths[:i])) for i, width in enumerate(widths)}
        )
        super().__init__({"events": In(events), "index": Out(range(len(widths))), "total": Out(COUNTER_BITS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        count = len(self._widths)
        m.submodules.totals = totals = ram(COUNTER_BITS, count, style="distributed")
        read, write = totals.read_port(domain="comb"), totals.write_port()
        turn, cleared = Signal(range(count)), Signal()
        m.d.sync += [turn.eq(Mux(turn == count - 1, 0, turn + 1)), cleared.eq(cleared | (turn == count - 1))]

        gathered = [Signal(width + ceil_log2(count + 1)) for width in self._widths]
        for index, recent in enumerate(gathered):
            # With the choice after the sum, the flip-flops' own reset clears the upper bits.
            m.d.sync += recent.eq(Mux(turn == index, self.events[index], recent + self.events[index]))

        fetched = Stage(m, 1)
        recent, index = fetched(Array(gathered)[turn]), fetched(turn)
        before = fetched(Mux(cleared, read.data, 0))
        m.d.comb += [read.addr.eq(turn), write.addr.eq(self.index), write.data.eq(self.total), write.en.eq(1)]
        m.d.sync += [self.total.eq(before + recent), self.index.eq(index)]
        return m


def count_events(
    m: Module, address: Expression, events: Mapping[int, Expression]
) -> tuple[Expression, Expression, Expression]:
    """Add `Counters` of the `events`, whose keys are their offsets in a page of registers.

    Returns whether `address` is a counter's, whether that one's turn has come, and then its word.
    """
    m.submodules.counters = counters = Counters([len(event) for event in events.values()])
    m.d.comb += counters.events.eq(Cat(*events.values()))

    is_counter, wanted = Signal(), Signal.like(counters.index)
    with m.Switch(address[3:]):
        for index, offset in enumerate(events):
            with m.Case(offset // 8):
                m.d.comb += [is_counter.eq(1), wanted.eq(index)]
    return is_counter, counters.index == wanted, Mux(address[2], counters.total[32:], counters.total[:32])


class StallMeter(wiring.Component):
    """Give each cycle of an engine to one of `CYCLE_COUNTERS`: `verdict` is one-hot, a cycle later.

    SRAM refuses a port some cycles before the engine's datapath runs dry. So each refusal is kept, up to
    seven, and pays for one later cycle in which the datapath does no work.
    """

    queue: data.View
    working: Signal
    refused: Signal
    verdict: Signal

    def __init__(self, *, uses_memory: bool) -> None:
        self._uses_memory = uses_memory
        super().__init__(
            {
                "queue": In(QUEUE_STATUS),
                "working": In(1),
                "refused": In(1),
                "verdict": Out(len(CYCLE_COUNTERS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queue, working, refused, owed = self.queue, Signal(), Signal(), Signal(3)
        m.d.sync += [working.eq(self.working), refused.eq(self.refused)]
        dry = wire(m, queue.busy & ~working)
        bank = wire(m, dry & owed.any())
        m.d.sync += owed.eq(Mux(queue.busy, owed + (refused & ~owed.all()) - bank, 0))

        semaphore = ~queue.busy & queue.waiting
        memory = Mux(queue.busy, dry & ~bank & self._uses_memory, queue.fetching)
        stalls = wire(m, Cat(semaphore, bank, memory, queue.idle))
        m.d.sync += self.verdict.eq(Cat(~stalls.any(), stalls))
        return m
