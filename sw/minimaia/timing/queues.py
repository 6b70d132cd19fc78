"""When each queue fetches, starts and completes its commands."""

from collections import deque
from collections.abc import Callable
from functools import cache
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from minimaia_hw.spec.commands import COMMAND_BYTES, Engine
from minimaia_hw.spec.config import Config
from minimaia_sim.golden.decoding import Command
from minimaia_sim.golden.queues import CommandQueue

from . import latencies
from .banks import WriteLoad
from .engines import DmaChannel, TensorUnit, VectorUnit
from .fabric import Fabric

Admit = Callable[[CommandQueue, Command], tuple[Any, float]]
"""Carries a command out. Returns its cost, which is `None` for a `Sync`, and its engine's cycles of work."""


class Timeline:
    def __init__(self, config: Config, admit: Admit) -> None:
        self.config, self.admit, self.fabric = config, admit, Fabric(config)
        self.now = 0.0
        self.queues: list[TimedQueue] = []
        self.waiters: dict[tuple[int, int], list[TimedQueue]] = {}
        """By node and semaphore."""
        self.trace: list[tuple[float, int, int]] | None = None
        """Each time with the masks of the queues that started and completed a command."""
        self.active: TimedQueue | None = None
        """The queue that acted last, and so the one at fault if there is a fault."""
        self._events: list[tuple[float, int, Callable[[], None]]] = []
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

    def at(self, time: float, action: Callable[[], None]) -> None:
        heappush(self._events, (time, next(self._order), action))

    def wake_all(self) -> None:
        for waiters in self.waiters.values():
            while waiters:
                self.at(self.now, waiters.pop().start)

    def run(self, cycles: int) -> None:
        events, fabric, until = self._events, self.fabric, self.now + cycles
        while True:
            is_queue = events and events[0][0] < fabric.next_step
            if (time := events[0][0] if is_queue else fabric.next_step) > until:
                break
            if time > self.now:
                self.now = time
            heappop(events)[2]() if is_queue else fabric.step()
        if time < inf:
            self.now = until


class TimedQueue:
    """It keeps the time of a queue of the golden model, which has the registers and the semaphores."""

    def __init__(self, timeline: Timeline, queue: CommandQueue, loads: list[WriteLoad]) -> None:
        """`loads` are those of its node's DMA and vector unit."""
        self._timeline, self.queue, config = timeline, queue, timeline.config
        self._engine = (
            TensorUnit(self, config, loads) if queue.engine is Engine.TENSOR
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
        self._is_full = False
        self._signalled = self._since = 0.0
        self.busy = self.working = self.waiting = self.fetching = 0.0
        """Cycles with a command running, those of its engine's own work, and those with none running."""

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
        self._is_full = self.started >= (latencies.IN_FLIGHT if command.overlap else 1)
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
            timeline.trace.append((time, 1 << self.queue.index, 0))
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
        timeline.active = self
        self.queue.finish()
        self.started -= 1
        if timeline.trace is not None:
            timeline.trace.append((timeline.now, 0, 1 << self.queue.index))
        if timeline.now > self._since:
            self.busy += timeline.now - self._since
            self._since = timeline.now
        if self._is_full:
            self.start()
        for node, signal in signals:
            for waiter in timeline.waiters.pop((node, signal.semaphore), ()):
                waiter.start()
