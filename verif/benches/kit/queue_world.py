"""What surrounds a `CommandQueue`: a host with a ring, the semaphores and an engine."""

from collections import deque
from typing import NamedTuple

from minimaia_hw.spec import commands
from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import COMMAND_BYTES, Sync
from minimaia_hw.sync.semaphores import Action

from .memories import to_int
from .streams import Delay, Sink, Source, pulses

FIRST_SLOT = 0x123_4567
"""The ring's address in commands. It is not a multiple of the ring's size."""


class Command(NamedTuple):
    body: object
    waits: tuple = ()
    signals: tuple = ()
    overlap: bool = False

    def encode(self):
        return commands.encode(self.body, self.waits, self.signals, overlap=self.overlap)


class QueueWorld:
    """Checks that each command takes its waits, runs, signals and completes: once, and in that order.

    While `refuses` names "waits" or "signals", that port is refused. With `engine_stuck`, nothing finishes.
    """

    def __init__(self, bench, ring_log2=3, stall=0.0, latency=0):
        self.commands, self.unwritten = [], deque()
        self.announced = self.completed = self.most_running = 0
        self.refuses, self.engine_stuck = None, False
        self.waits, self.runs, self.signals = deque(), deque(), deque()
        """What is still to come, each with the number of its command."""
        self._bench, self._stall, self._log2 = bench, stall, ring_log2
        self._ring, self._running, self._unfinished = {}, deque(), deque()

        ports = bench.ports
        Sink(bench, ports.fetch.request, stall, on_beat=self._fetch)
        self._memory = Delay(bench, latency, lambda words: responses.send(words))
        responses = Source(bench, ports.fetch.response, stall)
        self.engine = Sink(bench, ports.engine.command, stall, on_beat=self._run)
        done = pulses(bench, ports.engine.done)
        self._work = Delay(bench, 3 * latency, lambda _: done())
        bench.spawn(self._semaphores(ports.waits, "waits", self._wait))
        bench.spawn(self._semaphores(ports.signals, "signals", self._signal))
        bench.spawn(self._host())

    def push(self, command):
        """Queue a `Command`, or bytes from which nothing must follow."""
        number = len(self.commands)
        self.commands.append(command)
        self.unwritten.append(command if isinstance(command, bytes) else command.encode())
        if isinstance(command, Command):
            self.waits += [number] * any(wait.mode for wait in command.waits)
            self.runs += [number] * (command.body != Sync())
            self._unfinished += [number] * (command.body != Sync())
            self.signals += [(number, signal) for signal in command.signals if signal.amount]

    async def finish(self, limit=200_000):
        await self._bench.until(
            lambda: self.completed == len(self.commands),
            lambda: f"command {self.completed}, {self.commands[self.completed]}",
            limit,
            lambda: self.completed,
        )

    def _host(self):
        ports, slots, stalls = self._bench.ports, 1 << self._log2, self._bench.stalls(self._stall)
        while True:
            while self.unwritten and self.announced - self.completed < slots and not next(stalls):
                self._ring[FIRST_SLOT + self.announced % slots] = self.unwritten.popleft()
                self.announced += 1
            ports.ring.set({"base": FIRST_SLOT, "log2": self._log2, "doorbell": self.announced % 2**16})
            yield
            if ports.engine.done.bits():
                self._unfinished.popleft()
            if (completed := ports.status.get().completed) != self.completed % 2**16:
                assert completed == (self.completed + 1) % 2**16 and self.completed < self.announced
                owed = [*list(self._unfinished)[:1], *(number for number, _ in list(self.signals)[:1])]
                assert self.completed not in owed, f"{self.commands[self.completed]} completed early"
                assert isinstance(self.commands[self.completed], Command), "a corrupt command completed"
                self.completed += 1
            while self._running and not self.engine_stuck:
                self._work.put(self._running.popleft())

    def _fetch(self, request):
        size = self._bench.config.word_bytes
        slot, offset = divmod(request.word * size, COMMAND_BYTES)
        # Taking it out of the ring catches a second fetch, and one that runs ahead of the doorbell.
        assert offset == 0 and slot in self._ring, f"there is no new command at {request.word * size:#x}"
        raw = self._ring.pop(slot)
        self._memory.put([to_int(raw[at : at + size]) for at in range(0, COMMAND_BYTES, size)])

    def _begin(self, number):
        assert self.commands[number].overlap or self.completed == number, f"command {number} overlaps"
        assert all(queue[0] >= number for queue in (self.waits, self.runs) if queue), f"{number} is early"
        return self.commands[number]

    def _wait(self, steps):
        command = self._begin(self.waits.popleft())
        taken = [(step.action, step.semaphore, step.amount) for step in steps if step.action]
        assert taken == [(wait.mode, wait.semaphore, wait.amount) for wait in command.waits if wait.mode]

    def _run(self, given):
        number = self.runs.popleft()
        command = self._begin(number)
        assert not self.waits or self.waits[0] > number, f"{command} ran before its waits"
        opcode = command.encode()[0]
        assert given == {"opcode": opcode, "owner": number % 16, "body": pack(command.body)}, command
        self._running.append(number)
        self.most_running = max(self.most_running, number + 1 - self.completed)

    def _signal(self, steps):
        number, signal = self.signals.popleft()
        assert number == self.completed, f"command {number} signals out of turn"
        assert not self._unfinished or self._unfinished[0] > number, f"command {number} signals too soon"
        assert not self.waits or self.waits[0] > number, f"command {number} signals before its waits"
        action = Action.ADD_WRAPPING if signal.wrap else Action.ADD
        assert steps[0] == {"action": action, "semaphore": signal.semaphore, "amount": signal.amount}
        assert steps[1].action == Action.NONE

    def _semaphores(self, port, name, serve):
        stalls = self._bench.stalls(self._stall)
        while True:
            port.done.set(0)
            yield
            if not port.valid.bits():
                continue
            steps = port.steps.get()
            while (refused := self.refuses == name) or next(stalls):
                port.refused.set(refused)
                yield
                assert self.refuses == "signals" or (port.valid.bits() and port.steps.get() == steps)
            port.refused.set(0)
            port.done.set(1)
            yield
            serve(steps)
