"""Which packets a NIC sends and sends again, and when their commands are complete."""

from bisect import bisect, insort
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from operator import attrgetter
from typing import NoReturn

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.network import RECEIVE_WINDOW, packet_sizes
from minimaia_hw.spec.registers import Fault, Network
from minimaia_sim.golden.nic import Nic
from minimaia_sim.golden.spaces import CommandFault

from .. import latencies
from ..latencies import MOST_IN_FLIGHT, PATIENCE, SENDER_SLOTS
from ..queues import Event, TimedQueue, Timeline
from .wires import Frame

_RESENT, _DUPLICATES = Network.RESENT.offset, Network.DUPLICATES.offset
_AGE = attrgetter("age")


class Pair:
    """The packets from one chip to another, as each end sees them."""

    __slots__ = ("landed", "numbers", "sender", "unacknowledged", "undelivered")

    def __init__(self, sender: Nic) -> None:
        self.sender, self.numbers = sender, count()
        self.unacknowledged: list[Packet] = []
        self.undelivered: deque[Packet] = deque()
        """From the first that has not landed on."""
        self.landed = 0
        """How many of those have."""


class Packet:
    __slots__ = (
        "age", "command", "deadline", "epoch", "is_acknowledged", "is_last", "is_urgent", "landed",
        "number", "pair", "send", "size", "stamp", "timeouts", "window",
    )  # fmt: skip
    age: int
    window: "Window"
    epoch: int

    def __init__(self, pair: Pair, command: int, send: Send, size: int) -> None:
        self.pair, self.command, self.send, self.size = pair, command, send, size
        self.number, self.timeouts = next(pair.numbers), 0
        self.is_last = self.is_urgent = self.is_acknowledged = False
        self.landed = self.stamp = self.deadline = inf
        """It has a deadline only while it is in flight."""


class Window:
    """A port's congestion window, with its packets in flight and those that wait, each oldest first."""

    __slots__ = ("acknowledged", "epoch", "in_flight", "port", "size", "waiting")

    def __init__(self, port: int) -> None:
        self.port, self.size = port, MOST_IN_FLIGHT
        self.acknowledged = self.epoch = 0
        self.in_flight: list[Packet] = []
        self.waiting: list[Packet] = []


class Sender:
    """The engine of the network's queue. It calls `wake` with a port that may have a packet to `issue`."""

    def __init__(self, queue: TimedQueue, timeline: Timeline, nic: Nic, wake: Callable[[int], None]) -> None:
        self._queue, self._timeline, self._nic, self._wake = queue, timeline, nic, wake
        self._windows = [Window(port) for port in range(timeline.config.network_ports)]
        self._pairs: dict[int, Pair] = {}
        self._slots: deque[Packet] = deque()
        self._uncut: deque[Packet] = deque()
        """The rest of the segmenter's command, for which there are no slots yet."""
        self._next: Send | None = None
        self._is_cutting = self._is_out_of_slots = False
        self._ages = count()
        self._timer: Event | None = None

    def offer(self, send: Send, now: float, time: float) -> None:
        if self._is_cutting:
            self._next = send
            return
        self._is_cutting, self._next = True, None
        pair = self._pairs.get(send.chip) or self._pairs.setdefault(send.chip, Pair(self._nic))
        command = self._queue.latest
        self._uncut.extend([Packet(pair, command, send, size) for size in packet_sizes(send.length)])
        self._uncut[-1].is_last = True
        self._queue.taken(time)
        self._timeline.at(time + latencies.SEGMENTER, self._cut)

    def issue(self, port: int) -> Frame | None:
        """The port's next frame, if its window allows one."""
        window, nic = self._windows[port], self._nic
        while window.waiting and nic.port_to(window.waiting[0].send.chip) != port:
            moved = self._enqueue(window.waiting.pop(0))  # The host has loaded new routes.
            self._timeline.at(self._timeline.now, partial(self._wake, moved))
        if not window.waiting:
            return None
        packet, now = window.waiting[0], self._timeline.now
        span = packet.number - packet.pair.unacknowledged[0].number
        # Only older packets count against it. A full window lets one through if no ACK has been asked for.
        older, unasked = bisect(window.in_flight, packet.age, key=_AGE), 0
        while unasked < older and not window.in_flight[older - 1 - unasked].is_urgent:
            unasked += 1
        if span >= RECEIVE_WINDOW or (older >= window.size and not unasked):
            return None
        window.in_flight.insert(older, window.waiting.pop(0))
        is_again = packet.stamp < inf
        urgent = packet.is_last or is_again or span == RECEIVE_WINDOW - 1
        urgent = urgent or unasked + 1 >= window.size // 2 or older + 1 >= window.size
        nic.counters[_RESENT] += is_again
        packet.stamp, packet.epoch, packet.is_urgent = now, window.epoch, urgent
        packet.deadline = now + nic[Network.TIMEOUT] * (1 if urgent else PATIENCE)
        if not self._timer or packet.deadline < self._timer[0]:
            self._set_timer(packet.deadline)
        return Frame(packet, packet.send.chip, packet.size, now, urgent)

    def take_ack(self, ack: Frame, answered: float) -> None:
        """A packet that is missing, and was sent before the one that is answered, is lost."""
        pair, left, windows = ack.packet.pair, [], set()
        for packet in pair.unacknowledged:
            if packet.landed <= answered:
                windows.add(packet.window.port)
                self._acknowledge(packet)
                continue
            left.append(packet)
            if packet.deadline < inf and packet.stamp < ack.stamp:
                windows.add(self._lose(packet))
        self._nic.counters[_DUPLICATES] += not windows
        pair.unacknowledged, slots = left, self._slots
        time = self._timeline.now + len(slots)  # The sweep of the slots comes round.
        while slots and slots[0].is_acknowledged:
            if slots.popleft().is_last:
                self._queue.finished(time)
        if not slots:
            self._set_timer(inf)
        if self._is_out_of_slots:
            self._cut()
        for port in windows:
            self._wake(port)

    def _cut(self) -> None:
        uncut, slots, port = self._uncut, self._slots, None
        while uncut and len(slots) < SENDER_SLOTS:
            packet = uncut.popleft()
            packet.age = next(self._ages)
            port = self._enqueue(packet)
            packet.pair.unacknowledged.append(packet)
            packet.pair.undelivered.append(packet)
            slots.append(packet)
        self._is_cutting = self._is_out_of_slots = bool(uncut)
        if port is not None:
            self._wake(port)
        if self._next and not uncut:
            self.offer(self._next, self._timeline.now, self._timeline.now)

    def _enqueue(self, packet: Packet) -> int:
        """Returns the port at which it waits."""
        if (port := self._nic.port_to(packet.send.chip)) is None:
            self._fail(packet)
        packet.window = self._windows[port]
        insort(packet.window.waiting, packet, key=_AGE)
        return port

    def _acknowledge(self, packet: Packet) -> None:
        window, packet.is_acknowledged = packet.window, True
        (window.in_flight if packet.deadline < inf else window.waiting).remove(packet)
        packet.deadline = inf
        if window.size < MOST_IN_FLIGHT:
            window.acknowledged += 1
            if window.acknowledged == window.size:
                window.size, window.acknowledged = window.size + 1, 0

    def _lose(self, packet: Packet) -> int:
        """Returns the port at which it waits now. Packets sent before a halving cannot cause another."""
        window, packet.deadline = packet.window, inf
        window.in_flight.remove(packet)
        if packet.epoch == window.epoch:
            window.size, window.acknowledged, window.epoch = (window.size + 1) // 2, 0, window.epoch + 1
        return self._enqueue(packet)

    def _set_timer(self, time: float) -> None:
        if self._timer:
            self._timeline.cancel(self._timer)
        self._timer = self._timeline.at(time, self._expire) if time < inf else None

    def _expire(self) -> None:
        self._timer = None
        for packet in self._slots:
            if packet.deadline <= self._timeline.now:
                if packet.timeouts >= self._nic[Network.RETRIES]:
                    self._fail(packet)
                packet.timeouts += 1
                self._lose(packet)
        self._set_timer(min(packet.deadline for packet in self._slots))
        for window in self._windows:
            self._wake(window.port)

    def _fail(self, packet: Packet) -> NoReturn:
        self._queue.fail(packet.command, CommandFault(Fault.LINK_LOST, packet.send.chip))


def receive(frame: Frame, now: float, land: Callable[[Nic, Send], None]) -> tuple[bool, bool]:
    """Calls `land` for each send that is now whole, in order. Returns whether the packet is a duplicate, and
    whether to answer it."""
    packet = frame.packet
    if packet.landed < inf:
        return True, True
    pair, packet.landed = packet.pair, now
    undelivered = pair.undelivered
    has_hole = pair.landed > 0 or undelivered[0] is not packet
    pair.landed += 1
    while undelivered and undelivered[0].landed < inf:
        pair.landed -= 1
        if (first := undelivered.popleft()).is_last:
            land(pair.sender, first.send)
    return False, frame.urgent or has_hole
