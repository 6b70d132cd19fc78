"""The `estimate` backend: the golden model, with its commands in the order of their estimated times."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from minimaia_hw.spec import registers
from minimaia_hw.spec.bitfields import fields_of
from minimaia_hw.spec.commands import BODIES, Dma, Engine, Matmul, Send, Sync, members
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.dram import DramCounts
from minimaia_hw.spec.registers import Fault, Hub, Queue, Status
from minimaia_sim.golden import ModelBackend
from minimaia_sim.golden.activity import activity_of
from minimaia_sim.golden.decoding import Command
from minimaia_sim.golden.nic import Nic
from minimaia_sim.golden.queues import CommandQueue
from minimaia_sim.golden.spaces import CommandFault, Far

from .compute import product_cost, vector_cost
from .latencies import L2_BANKS
from .network.nic import TimedNic
from .network.wires import Frame
from .queues import TimedQueue, Timeline
from .transfers import transfer_cost

_KEPT_COSTS = 1 << 14


class _Known(NamedTuple):
    body: object
    cost: tuple[Any, float]
    counting: list[Callable[[], None]]


class EstimateBackend(ModelBackend):
    """Without `arithmetic`, commands take their time and count, but change no memory."""

    timed = True

    def __init__(self, config: Config, *, arithmetic: bool = True) -> None:
        self.arithmetic, self.timeline = arithmetic, Timeline(config, self._admit, self._make_nic)
        self._costs: dict[tuple[int, int], _Known] = {}
        """By queue and by the identity of the body, which the entry keeps alive."""
        self._hub = _hub_of(config)
        self._earlier: dict[tuple[int, int], int] = {}
        super().__init__(config)

    @property
    def check_races(self) -> bool:
        """Never: one order of the commands says little about the others."""
        return False

    @check_races.setter
    def check_races(self, enabled: bool) -> None:
        pass

    def read_register(self, address: int) -> int:
        page, offset = divmod(address, registers.TILE_STRIDE)
        value = None
        if page == 0 and offset & ~4 == Hub.CYCLES.offset:
            value = round(self.timeline.cycles)
        elif page and (queue := self._queue_at(page - 1, offset)):
            own = (offset - registers.QUEUE_BASE) % registers.QUEUE_STRIDE & ~4
            value = self._spent(queue.index).get(own) if own >= Queue.BUSY_CYCLES.offset else None
        return super().read_register(address) if value is None else value >> 8 * (address & 4) & 0xFFFF_FFFF

    def write_register(self, address: int, value: int) -> None:
        super().write_register(address, value)
        page, offset = divmod(address, registers.TILE_STRIDE)
        if page == self._nic_page:
            return
        if page and (queue := self._queue_at(page - 1, offset)):
            self.timeline.queues[queue.index].announce()
        else:
            self.timeline.wake_all()

    def wait(self, cycles: int) -> None:
        if self.run_until(until := self.timeline.now + max(cycles, 1)) < inf:
            self.timeline.now = until

    def run_until(self, until: float) -> float:
        """Returns the time of the next event, or infinity. A chip at fault has none."""
        if self._is_stopped:
            return inf
        try:
            return self.timeline.run_until(until)
        except CommandFault as fault:
            self._stop(fault)
            return inf
        except BaseException:
            self._stop(CommandFault(Fault.NO_PROGRESS))  # Ctrl-C has left a command half done.
            raise

    def trace(self, on: bool) -> Iterator[tuple[int, int, int]]:
        """As the RTL's trace ports."""
        events, self.timeline.trace = self.timeline.trace or [], [] if on else None
        return ((round(time), started, ended) for time, started, ended in sorted(events, key=itemgetter(0)))

    def mark(self, counts: Sequence[int], action: Callable[[], None]) -> None:
        """Act once each queue has completed so many commands. Without arithmetic, the counters of activity
        then leave later commands out, even if they have run. A later mark has no lower counts."""
        self.timeline.marks.add(counts, action)
        self.timeline.marks.check([queue.completed for queue in self._queues])

    def dram_counts(self) -> DramCounts | None:
        return self.timeline.fabric.memory.counts(self.timeline.cycles)

    def _admit(self, queue: CommandQueue, command: Command) -> tuple[Any, float]:
        if self.arithmetic:
            work = queue.admit(command)
            if isinstance(command.body, Send):  # Its bytes move when its packets have landed.
                self.nic.receiver_of(command.body)
            else:
                deque(work, maxlen=0)
            return self._cost(queue, command.body)
        if (key := (queue.index, id(command.body))) in self._costs:
            queue.take_waits(command)
        else:
            queue.admit(command)
            if len(self._costs) >= _KEPT_COSTS:
                self._costs.clear()
            cost = self._cost(queue, command.body)
            self._costs[key] = _Known(command.body, cost, self._counting(queue, command.body, cost[0]))
        _, cost, counting = self._costs[key]
        if self.timeline.marks.pending:
            number = self.timeline.queues[queue.index].latest + 1
            counting = self.timeline.marks.postpone(queue.index, number, counting)
        for count in counting:
            count()
        return cost

    def _cost(self, queue: CommandQueue, body: Any) -> tuple[Any, float]:
        if isinstance(body, Send):
            return body, 0
        own = self.config if queue.tile_number < self.config.tiles else self._hub
        if isinstance(body, Dma):
            cost = transfer_cost(own, body, inward := queue.engine is Engine.DMA_IN)
            flow = self.timeline.fabric.flow(queue.tile_number, members(body.node), cost, inward)
            return flow, cost.cycles
        if isinstance(body, Matmul):
            return product_cost(self.config, body), 0
        return None if isinstance(body, Sync) else vector_cost(own, body), 0

    def _make_nic(self, queue: TimedQueue) -> TimedNic:
        self._timed_nic = TimedNic(queue, self.timeline, self.nic, self._land, self._transmit)
        return self._timed_nic

    def _transmit(self, port: int, start: float, frame: Frame) -> None:
        """A lone chip has no cables."""

    def _land(self, sender: Nic, send: Send) -> None:
        self.nic.land(sender, send, copies=self.arithmetic)
        if send.signals:
            self.timeline.wake(self.config.tiles, send.semaphore)

    def _counting(self, queue: CommandQueue, body: Any, cost: Any) -> list[Callable[[], None]]:
        """These add to the counters what carrying the command out would."""
        activity = activity_of(self.config, queue.engine, body, node=queue.tile_number)
        calls: list[Callable[[], None]] = [partial(queue.tile.count, activity)]
        if isinstance(body, Dma) and cost.demand.shared:
            far = Far(self._fabric, queue.tile_number, members(body.node))
            calls.append(partial(far.count, cost.words, queue.engine is Engine.DMA_OUT))
        return calls

    def _stop(self, fault: CommandFault) -> None:
        """The commands before the one at fault complete."""
        timed = self.timeline.active or self.timeline.queues[0]
        try:
            for _ in range(timed.started * (fault.cause is not Fault.OVERFLOW)):
                timed.queue.finish()
        except CommandFault as earlier:
            fault = earlier
        timed.queue.fault, self._is_stopped = fault, True
        self._owed |= fault.cause is Fault.BUS_TIMEOUT

    def _spent(self, index: int) -> dict[int, int]:
        """A queue's counters of cycles, by their offsets."""
        timed = self.timeline.queues[index]
        is_dma = timed.queue.engine in (Engine.DMA_IN, Engine.DMA_OUT)
        working = min(timed.working, timed.busy) if is_dma else timed.busy
        own = {
            Queue.BUSY_CYCLES: working,
            Queue.SEMAPHORE_STALLS: timed.waiting,
            Queue.MEMORY_STALLS: timed.busy - working + timed.fetching,
        }
        spent = {x.offset: int(cycles) + self._earlier.get((index, x.offset), 0) for x, cycles in own.items()}
        return spent | {Queue.EMPTY_CYCLES.offset: round(self.timeline.cycles) - sum(spent.values())}

    def _reset(self) -> None:
        queues = range(len(self.timeline.queues))
        self._earlier = {(index, offset): n for index in queues for offset, n in self._spent(index).items()}
        super()._reset()
        self._is_stopped = False
        self.timeline.restart(self._queues)
        if not self.arithmetic:
            masks = {
                int(code): _timing_bits(body, self.timeline.fabric.memory.alignment)
                for code, body in BODIES.items()
            }
            for queue in self._queues:
                queue.body_masks = masks

    def _status(self) -> Status:
        status = super()._status()
        if status not in (Status(0), Status.STALLED):
            return status
        return Status.STALLED if self.timeline.is_at_rest else Status(0)


@cache
def _hub_of(config: Config) -> Config:
    """The hub's engines, as if they were a tile's."""
    return replace(config, sram_banks=L2_BANKS, vector_lanes=config.lanes(config.tiles))


def _timing_bits(record: type, word: int, start: int = 0) -> int:
    """The bits of a body that its time depends on. Of an address, that is its place in a word."""
    mask = 0
    for field in fields_of(record):
        for offset in range(
            start + field.offset, start + field.offset + field.width * field.length, field.width
        ):
            if field.record:
                mask |= _timing_bits(field.record, word, offset)
            elif field.name not in ("accumulator", "scalar", "value"):
                mask |= (word - 1 if field.name.endswith("address") else (1 << field.width) - 1) << offset
    return mask
