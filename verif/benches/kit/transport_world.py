"""Transports with models of their queues, L2s, semaphores and link layers, and the wires between."""

import heapq
from collections import Counter, deque
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from amaranth import Module
from amaranth.lib import wiring

from minimaia_hw.network.ports import HEADER_WORDS
from minimaia_hw.network.transport import Transport
from minimaia_hw.parts.ports import OWNER_BITS
from minimaia_hw.spec.bitfields import pack, unpack
from minimaia_hw.spec.commands import Opcode
from minimaia_hw.spec.network import LINK_LATENCY, MOST_PAYLOAD, WIRE_OVERHEAD, Packet, PacketKind
from minimaia_hw.sync.semaphores import Action

from .memories import ReadMemory, WriteMemory
from .streams import Sink, Source

PORTS, CHIPS, L2_BYTES = 4, 64, 1 << 20
WINDOW = range(L2_BYTES // 2, L2_BYTES - 64)
FULL_FRAME = MOST_PAYLOAD + WIRE_OVERHEAD
_HEADER_BYTES = 4 * HEADER_WORDS
_PORT_BYTES = 2 * FULL_FRAME + 1000
_IN_FLIGHT = 9
"""As many commands as a queue lets an engine hold."""


class Transports(wiring.Component):
    def __init__(self, config, chips):
        config = replace(config, network_ports=PORTS, network_chips=CHIPS, l2_kib=L2_BYTES >> 10)
        self._parts = [Transport(config) for _ in range(chips)]
        super().__init__({"chips": wiring.Out(self._parts[0].signature).array(chips)})

    def elaborate(self, platform):
        m = Module()
        for part, ports in zip(self._parts, self.chips, strict=True):
            m.submodules += part
            wiring.connect(m, part, wiring.flipped(ports))
        return m


class Frame(NamedTuple):
    """A packet as it left `port`, whose wire it held until `cycle`."""

    header: Packet
    payload: bytes = b""
    port: int = 0
    cycle: int = 0

    @property
    def is_write(self):
        return self.header.kind == PacketKind.WRITE

    @property
    def size(self):
        return len(self.payload) + WIRE_OVERHEAD


class Chip:
    """All that is around one transport. It routes chip n to port n mod 4.

    `sent` lists its frames, `signals` the semaphores that it added to, and `events` holds its counters. Ports
    in `blocked` have no room. `on_done` sees each command as it completes, and `on_signal` each semaphore.
    """

    def __init__(self, world, number, stall, settings):
        bench = self._bench = world.bench
        self._world, self.number, self.ports = world, number, bench.ports.chips[number]
        self.l2 = bench.rng.integers(256, size=L2_BYTES, dtype=np.uint8)
        self.routes, self.blocked = {chip: chip % PORTS for chip in range(CHIPS)}, set()
        self.commands, self.done, self.fault, self.last_progress = [], 0, None, 0
        self.sent, self.signals, self.events = [], [], Counter()
        self.on_done = self.on_signal = lambda each: None
        self._settings = {"chip": number, "window_start": WINDOW.start, "window_end": WINDOW.stop}
        self.set(**settings)
        latency = 3 + int(30 * stall)
        self.reads = ReadMemory(bench, self.ports.read, self.l2, stall, latency)
        self.writes = WriteMemory(bench, self.ports.write, self.l2, stall, latency)
        self.receive = Source(bench, self.ports.receive, stall)
        self.send = Sink(bench, self.ports.send, stall, on_beat=self._take_word)
        self._commands, self._offered = Source(bench, self.ports.queue.command, stall), 0
        self._words, self._free_at = [], [0] * PORTS
        bench.spawn(self._add_signals(bench.stalls(stall)))
        bench.each_cycle(self._step)

    def set(self, **settings):
        self._settings |= settings
        self.ports.settings.set(self._settings)

    def take(self, frame):
        raw = pack(frame.header).to_bytes(_HEADER_BYTES, "little") + frame.payload
        *words, last = np.frombuffer(raw, "<u4").tolist()
        self.receive.send([*words, {"data": last, "last": 1}])

    @property
    def sent_writes(self):
        return [frame for frame in self.sent if frame.is_write]

    @property
    def sent_acks(self):
        return [frame for frame in self.sent if not frame.is_write]

    def _has_room(self, port):
        backlog = (self._free_at[port] - self._bench.cycle) * self._world.speed
        return backlog + FULL_FRAME <= _PORT_BYTES

    def _take_word(self, word):
        port, speed = word.port, self._world.speed
        if not self._words:
            assert self._has_room(port), f"chip {self.number} starts a packet on port {port}, which is full"
            # Until the packet is whole, it counts as a full frame that cannot start.
            self._port, self._was_free_at = port, self._free_at[port]
            self._free_at[port] = max(self._free_at[port], self._bench.cycle) + FULL_FRAME // speed
        assert port == self._port, "a packet changes its port"
        self._words.append(word.data)
        if word.last:
            raw, self._words = np.array(self._words, "<u4").tobytes(), []
            frame = Frame(unpack(Packet, int.from_bytes(raw[:_HEADER_BYTES], "little")), raw[_HEADER_BYTES:])
            assert (frame.header.source, frame.header.length) == (self.number, len(frame.payload)), frame
            self._free_at[port] = max(self._was_free_at, self._bench.cycle) + frame.size // speed
            self.sent.append(frame._replace(port=port, cycle=self._free_at[port]))
            self._world.launch(self.sent[-1])

    def _add_signals(self, stalls):
        port = self.ports.semaphores
        while True:
            yield
            if port.valid.bits():
                first, second = steps = port.steps.get()
                assert (first.action, first.amount, second.action) == (Action.ADD_WRAPPING, 1, Action.NONE)
                while next(stalls):
                    yield
                    assert port.valid.bits() and port.steps.get() == steps
                self.signals.append(first.semaphore)
                self.on_signal(first.semaphore)
                port.done.set(1)
                yield
                port.done.set(0)

    def _step(self):
        ports, queue = self.ports, self.ports.queue
        ports.room.set(
            sum(1 << port for port in range(PORTS) if port not in self.blocked and self._has_room(port))
        )
        if ports.lookup.chip.valid.bits():
            ports.lookup.port.set(self.routes.get(ports.lookup.chip.payload.bits(), -1) + 1)
        if ports.events.bits():
            self.events.update(ports.events.get())
        if self._offered < min(len(self.commands), self.done + _IN_FLIGHT):
            body, owner = pack(self.commands[self._offered]), self._offered % (1 << OWNER_BITS)
            self._commands.send([{"opcode": Opcode.SEND, "owner": owner, "body": body}])
            self._offered += 1
        if queue.done.bits():
            assert self.done < self._offered, "done with no command"
            self.on_done(self.commands[self.done])
            self.done += 1
        if self.done < self._offered:
            if queue.progress.bits():
                self.last_progress = self._bench.cycle
            if self._bench.cycle % 16 == 0 and not self.fault and queue.fault.get().cause:
                self.fault = queue.fault.get()
                assert self._world.expects_fault, f"chip {self.number}: {self.fault}"


class World:
    """The design's chips, on wires of `speed` bytes a cycle.

    `fate` gives the extra delay of each copy of a frame that arrives. Frames to chips that the design does
    not hold go to `outside`, for a test to answer.
    """

    def __init__(self, bench, stall=0.0, *, speed=1, timeout=20_000, retries=24):
        self.bench, self.speed, self.expects_fault = bench, speed, False
        self.fate, self.outside = lambda frame: [0], deque()
        self._flying, self._order = [], count()
        settings = {"timeout": timeout, "retries": retries}
        self.chips = [Chip(self, number, stall, settings) for number in range(len(bench.ports.chips))]
        bench.each_cycle(self._land)

    def launch(self, frame):
        for delay in self.fate(frame):
            arrival = frame.cycle + LINK_LATENCY // self.speed + delay
            heapq.heappush(self._flying, (arrival, next(self._order), frame))

    async def settle(self):
        """Wait until no frame is on its way, and none follows."""
        while True:
            await self.bench.until(self._is_quiet, "the wires to empty", 100_000)
            before = [len(chip.sent) for chip in self.chips]
            await self.bench.cycles(400)
            if before == [len(chip.sent) for chip in self.chips] and self._is_quiet():
                return

    def _is_quiet(self):
        return not self._flying and not any(chip.receive.queue for chip in self.chips)

    def _land(self):
        while self._flying and self._flying[0][0] <= self.bench.cycle:
            *_, frame = heapq.heappop(self._flying)
            if frame.header.destination < len(self.chips):
                self.chips[frame.header.destination].take(frame)
            else:
                self.outside.append(frame)
