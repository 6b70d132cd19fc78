"""Which commands are complete when another starts, in every interleaving that the semaphores allow.

A clock holds, for each queue, how many of its commands are known to be complete.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from operator import itemgetter

from minimaia_hw.spec.commands import Wait, WaitMode

from .decoding import Command
from .queues import CommandQueue, surplus

Clock = tuple[int, ...]
_HOST = -1


def _join(a: Clock, b: Clock) -> Clock:
    return tuple(map(max, a, b))


def _with(clock: Clock, queue: int, count: int) -> Clock:
    return (*clock[:queue], count, *clock[queue + 1 :])


class _History:
    """What has been done to one semaphore, by queue."""

    def __init__(self) -> None:
        self.signals: dict[int, list[tuple[int, Clock]]] = {}
        """(the queue's running total, the clock that the signal carries)"""
        self.consumed: dict[int, list[tuple[int, int]]] = {}
        """(the queue's running total, the number of the command)"""
        self.coming: Counter[int] = Counter()
        """The number of signals in commands that are fetched but not complete."""

    @property
    def shared(self) -> bool:
        return len(self.signals.keys() | (+self.coming).keys()) > 1

    def signal(self, queue: int, amount: int, clock: Clock) -> None:
        signals = self.signals.setdefault(queue, [])
        signals.append((amount + (signals[-1][0] if signals else 0), clock))

    def consume(self, queue: int, amount: int, number: int) -> None:
        consumed = self.consumed.setdefault(queue, [(0, -1)])
        consumed.append((amount + consumed[-1][0], number))

    def consumed_by_rivals(self, queue: int, clock: Clock) -> int:
        """What other queues took that they might as well have taken later."""
        return sum(
            taken[-1][0] - taken[bisect_left(taken, clock[rival], key=itemgetter(1)) - 1][0]
            for rival, taken in self.consumed.items()
            if rival != queue
        )

    def implied(self, spare: int, early: list[tuple[int, Clock]], known: Clock) -> Clock:
        """What is known once all but `spare` of the signals so far, and of the `early` ones, have come."""
        spare += sum(amount for amount, _ in early)
        candidates = list(early)
        for signals in self.signals.values():
            first = bisect_left(signals, signals[-1][0] - spare, key=itemgetter(0))
            if len(self.signals) == 1 and not early:
                return _join(known, signals[first][1]) if signals[-1][0] > spare else known
            before = signals[first - 1][0] if first else 0
            for total, clock in signals[first:]:
                candidates.append((total - before, clock))
                before = total

        def least(queue: int) -> int:
            # At worst, the signals that know most about this queue are the ones that have not come.
            missing = 0
            for amount, clock in sorted(candidates, key=lambda candidate: -candidate[1][queue]):
                missing += amount
                if missing > spare:
                    return clock[queue]
            return 0

        return _join(known, tuple(map(least, range(len(known)))))


class Ordering:
    """Follows the queues and the host. Whatever is complete when it is made precedes all the rest."""

    def __init__(self, queues: Sequence[CommandQueue]) -> None:
        self.queues = queues
        self.host: Clock = tuple(queue.completed for queue in queues)
        self.clocks = [self.host] * len(queues)
        """Of each queue's latest command, as it started."""
        self._finished = list(self.clocks)
        self._doorbells: list[deque[tuple[int, Clock]]] = [deque() for _ in queues]
        self._histories: defaultdict[tuple[int, int], _History] = defaultdict(_History)
        for queue in queues:
            for command in queue.fetched:
                self.fetched(queue, command)

    def host_saw(self, queue: CommandQueue) -> None:
        self.host = _join(self.host, self._finished[queue.index])

    def host_announces(self, queue: CommandQueue) -> None:
        """Call before the doorbell moves."""
        self._doorbells[queue.index].append((queue.announced, self.host))

    def host_set(self, tile: int, semaphore: int, value: int) -> None:
        history = self._histories[tile, semaphore]
        history.signals.clear()
        history.consumed.clear()
        history.signal(_HOST, value, self.host)

    def fetched(self, queue: CommandQueue, command: Command) -> None:
        for node, signal in command.signals:
            self._histories[node, signal.semaphore].coming[queue.index] += 1

    def is_ambiguous(self, queue: CommandQueue) -> bool:
        """Whether its next command waits on a semaphore that several queues signal."""
        waits = () if queue.running else queue.fetched[0].waits
        return any(self._histories[queue.tile_number, wait.semaphore].shared for wait in waits)

    def start(self, queue: CommandQueue) -> None:
        """Call before the waits are taken."""
        command, index = queue.fetched[0], queue.index
        clock = self.clocks[index]
        doorbells = self._doorbells[index]
        while doorbells and doorbells[0][0] <= queue.completed:
            clock = _join(clock, doorbells.popleft()[1])
        if not command.overlap:
            clock = _with(clock, index, queue.completed)
        for wait in command.waits:
            history = self._histories[queue.tile_number, wait.semaphore]
            spare = surplus(wait, queue.tile.semaphores[wait.semaphore])
            spare += history.consumed_by_rivals(index, clock)
            early = list(self._early_signals(queue, wait)) if history.shared else []
            clock = history.implied(spare, early, clock)
            if wait.mode == WaitMode.CONSUME:
                history.consume(index, wait.amount, queue.completed)
        self.clocks[index] = clock

    def finish(self, queue: CommandQueue, command: Command) -> None:
        """Call once the command is retired."""
        clock = self._finished[queue.index] = _with(self.clocks[queue.index], queue.index, queue.completed)
        for node, signal in command.signals:
            history = self._histories[node, signal.semaphore]
            history.coming[queue.index] -= 1
            history.signal(queue.index, signal.amount, clock)

    def settled(self) -> Clock:
        """What every command that is yet to run will know."""
        busy = [self.clocks[queue.index] for queue in self.queues if queue.completed < queue.announced]
        return tuple(map(min, zip(self.host, *busy, strict=True)))

    def _early_signals(self, waiter: CommandQueue, wait: Wait) -> Iterator[tuple[int, Clock]]:
        """The signals yet to come that could have satisfied `wait` in place of those that did.

        It runs the other queues' semaphore traffic with the waiter held, as if each had no rival consumer.
        """
        others = [queue for queue in self.queues if queue is not waiter]
        values = [list(tile.semaphores) for tile in waiter.tiles]
        taken: Counter[tuple[int, int]] = Counter()
        passed = dict.fromkeys(others, 0)

        def holds_up(queue: CommandQueue, other: Wait) -> bool:
            # At a barrier, whoever gets past an equal or later threshold shows that `wait` was met already.
            same = queue.tile is waiter.tile and other.semaphore == wait.semaphore
            same = same and other.mode == wait.mode == WaitMode.REACH
            value = values[queue.tile_number][other.semaphore] - taken[queue.index, other.semaphore]
            return surplus(other, value) < 0 or (same and surplus(wait, other.amount) >= 0)

        moved = True
        while moved:
            moved = False
            for queue in others:
                while passed[queue] < len(queue.fetched):
                    command = queue.fetched[passed[queue]]
                    waits = () if queue.running and not passed[queue] else command.waits
                    if any(holds_up(queue, other) for other in waits):
                        break
                    moved = True
                    passed[queue] += 1
                    for other in waits:
                        taken[queue.index, other.semaphore] += other.amount * (other.mode == WaitMode.CONSUME)
                    for node, signal in command.signals:
                        values[node][signal.semaphore] += signal.amount
                        if (node, signal.semaphore) == (waiter.tile_number, wait.semaphore):
                            count = queue.completed + passed[queue]
                            yield signal.amount, _with(self.clocks[queue.index], queue.index, count)
