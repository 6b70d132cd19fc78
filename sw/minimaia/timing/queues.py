"""When each queue fetches, starts and completes its commands."""

from collections import deque
from collections.abc import Callable
from functools import cache
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Any, NoReturn, Protocol

from minimaia_hw.spec.commands import COMMAND_BYTES, Engine, HubEngine
from minimaia_hw.spec.config import Config
from minimaia_sim.golden.decoding import Command
from minimaia_sim.golden.queues import CommandQueue
from minimaia_sim.golden.spaces import CommandFault

from . import latencies
from .banks import WriteLoad
from .engines import DmaChannel, TensorUnit, VectorUnit
from .fabric import Fabric
from .marks import Marks

Admit = Callable[[CommandQueue, Command], tuple[Any, float]]
"""Carries a command out. Returns its cost, which is `None` for a `Sync`, and its engine's cycles of work."""
Event = tuple[float, int, Callable[[], None]]


class TimedEngine(Protocol):
    def offer(self, cost: Any, now: float, time: float, /) -> None: ...


class Timeline:
    """One chip's. `make_nic` gives the network's queue its engine."""

    def __init__(self, config: Config, admit: Admit, make_nic: Callable[["TimedQueue"], TimedEngine]) -> None:
        self.config, self.admit, self.make_nic, self.fabric = config, admit, make_nic, Fabric(config)
        self.now = self.last_completion = 0.0
        self.idle = 0.0
        """The cycles in which only other chips had work. This one's counters and trace leave them out."""
        self.queues: list[TimedQueue] = []
        self.waiters: dict[tuple[int, int], list[TimedQueue]] = {}
        """By node and semaphore."""
        self.trace: list[tuple[float, int, int]] | None = None
        """Each time with the masks of the queues that started and completed a command."""
        self.active: TimedQueue | None = None
        """The queue that acted last, and so the one at fault if there is a fault."""
        self.marks = Marks()
        self._events: list[Event] = []
        self._order = count()

    def restart(self, queues: list[CommandQueue]) -> None:
        self._events.clear()
        self.waiters.clear()
        self.fabric.clear()
        loads = [[WriteLoad(self.config) for _ in range(2)] for _ in range(self.config.nodes)]
        self.queues = [TimedQueue(self, queue, loads[queue.tile_number]) for queue in queues]

    @property
    def is_at_rest(self) -> bool:
        return not self._events and self.fabric.next_step == inf

    @property
    def cycles(self) -> float:
        return self.now - self.idle

    def at(self, time: float, action: Callable[[], None]) -> Event:
        heappush(self._events, event := (time, next(self._order), action))
        return event

    def cancel(self, event: Event) -> None:
        self._events.remove(event)
        heapify(self._events)

    def wake(self, node: int, semaphore: int) -> None:
        for waiter in self.waiters.pop((node, semaphore), ()):
            waiter.start()

    def wake_all(self) -> None:
        for waiters in self.waiters.values():
            while waiters:
                self.at(self.now, waiters.pop().start)

    def run_until(self, until: float) -> float:
        """Returns the time of the next event, or infinity. `now` stays at the last one."""
        events, fabric = self._events, self.fabric
        while True:
            is_queue = events and events[0][0] < fabric.next_step
            if (time := events[0][0] if is_queue else fabric.next_step) > until:
                return time
            if time > self.now:
                self.now = time
            heappop(events)[2]() if is_queue else fabric.step()

    def catch_up(self, start: float, now: float) -> float:
        """The clock has run from `start` to `now`. Returns for how long this chip had work."""
        has_work = any(timed.queue.completed < timed.queue.announced for timed in self.queues)
        busy = (now if has_work else max(self.last_completion, start)) - start
        self.now, self.idle = now, self.idle + now - start - busy
        return busy


class TimedQueue:
    """It keeps the time of a queue of the golden model, which has the registers and the semaphores."""

    def __init__(self, timeline: Timeline, queue: CommandQueue, loads: list[WriteLoad]) -> None:
        """`loads` are those of its node's DMA and vector unit."""
        self._timeline, self.queue, config = timeline, queue, timeline.config
        self._engine: TimedEngine = (
            TensorUnit(self, config, loads) if queue.engine is Engine.TENSOR
            else timeline.make_nic(self) if queue.engine is HubEngine.NETWORK
            else VectorUnit(self, loads[1]) if queue.engine is Engine.VECTOR
            else DmaChannel(self, timeline.fabric, loads[0], lambda: timeline.now)
        )  # fmt: skip
        self._room, self._words = latencies.commands_ahead(config) + 1, COMMAND_BYTES // config.word_bytes
        self._node, self._has_mesh = queue.tile_number, config.has_mesh
        self._signal_latency = cache(lambda node: timeline.fabric.signal_latency(self._node, node))
        self._arrivals: deque[float] = deque()
        """Of the commands that are fetched, and that no engine has taken."""
        self._unplanned: deque[tuple[Command, float | None]] = deque()
        """Those that have started and have no time to complete yet. A `Sync` has the time of its start."""
        self.started = 0
        """How many of the fetched commands have passed their waits."""
        self._is_full, is_network = False, isinstance(queue.engine, HubEngine)
        self._in_flight = latencies.SENDS_IN_FLIGHT if is_network else latencies.IN_FLIGHT
        self._signalled = self._since = 0.0
        self.busy = self.working = self.waiting = self.fetching = 0.0
        """Cycles with a command running, those of its engine's own work, and those with none running."""

    @property
    def latest(self) -> int:
        """The number of the command that started last."""
        return self.queue.completed + self.started - 1

    def fail(self, command: int, fault: CommandFault) -> NoReturn:
        """For a command that has started."""
        self._timeline.active, self.started = self, command - self.queue.completed
        raise fault

    def announce(self) -> None:
        was_empty = not self._arrivals
        if was_empty and not self.started:
            self._since = self._timeline.now
        self._fetch(self._timeline.now)
        if was_empty and self._arrivals:
            self._timeline.at(self._arrivals[0], self.start)

    def start(self) -> None:
        """Start the next command, or else arrange to try again."""
        queue, timeline = self.queue, self._timeline
        command = queue.fetched[self.started]
        self._is_full = self.started >= (self._in_flight if command.overlap else 1)
        if self._is_full:
            return
        if command.waits and (wait := queue.blocker(command)):
            timeline.waiters.setdefault((self._node, wait.semaphore), []).append(self)
            return
        timeline.active = self
        cost, work = timeline.admit(queue, command)
        self.started += 1
        self.working += work
        time = timeline.now + latencies.START + latencies.WAITS[len(command.waits)]
        if cost is not None:
            self._unplanned.append((command, None))
            self._engine.offer(cost, timeline.now, time)
            return
        self.taken(time)
        if self._unplanned:
            self._unplanned.append((command, time))
        else:
            self._plan(command, time)

    def taken(self, time: float) -> None:
        timeline, arrival = self._timeline, self._arrivals.popleft()
        if timeline.trace is not None:
            timeline.trace.append((time - timeline.idle, 1 << self.queue.index, 0))
        if self.started == 1 and time > self._since:
            fetched = min(max(arrival, self._since), time)
            self.fetching += fetched - self._since
            self.waiting += time - fetched
            self._since = time
        self._fetch(time)
        if self._arrivals:
            timeline.at(max(self._arrivals[0], time + self._words), self.start)

    def finished(self, time: float) -> None:
        unplanned = self._unplanned
        self._plan(unplanned.popleft()[0], time)
        while unplanned and (start := unplanned[0][1]) is not None:
            self._plan(unplanned.popleft()[0], start)

    def _fetch(self, time: float) -> None:
        queue, timeline = self.queue, self._timeline
        for _ in range(min(self._room - len(self._arrivals), queue.unfetched)):
            queue.fetch()
            self._arrivals.append(timeline.fabric.fetch(self._node, timeline.now, time))

    def _plan(self, command: Command, end: float) -> None:
        """Signals go out in the order of the commands. Those to other nodes are answered."""
        time = max(end, self._signalled) + latencies.RETIRE + latencies.SEMAPHORE * bool(command.signals)
        away = max([0, *[self._signal_latency(node) for node, _ in command.signals]]) if self._has_mesh else 0
        self._signalled = time + 2 * away
        self._timeline.at(time + away, self._complete)

    def _complete(self) -> None:
        timeline, signals = self._timeline, self.queue.fetched[0].signals
        timeline.active, timeline.last_completion = self, timeline.now
        self.queue.finish()
        self.started -= 1
        if timeline.trace is not None:
            timeline.trace.append((timeline.cycles, 0, 1 << self.queue.index))
        if timeline.now > self._since:
            self.busy += timeline.now - self._since
            self._since = timeline.now
        if timeline.marks.pending:
            timeline.marks.check([timed.queue.completed for timed in timeline.queues])
        if self._is_full:
            self.start()
        for node, signal in signals:
            timeline.wake(node, signal.semaphore)
