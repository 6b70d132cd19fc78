"""When a chip's frames pass its ciphers, its crossbar and its ports."""

from collections import deque
from collections.abc import Callable
from functools import partial

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.network import FRAME_OVERHEAD, GAP_BYTES, MOST_PAYLOAD, PREAMBLE_BYTES, UNIT_BYTES
from minimaia_hw.spec.registers import PORT_COUNTERS, Network
from minimaia_sim.golden.nic import Nic

from .. import latencies
from ..latencies import ACK_QUEUE, BACKLOG_BYTES, FORWARDED_BYTES, INLET_BYTES, MOST_OVERTAKERS
from ..queues import TimedQueue, Timeline
from .transport import Sender, receive
from .wires import Frame

Transmit = Callable[[int, float, Frame], None]
"""Takes a port, and when the frame starts to leave it."""

_CONGESTED_BYTES = FORWARDED_BYTES - MOST_PAYLOAD - FRAME_OVERHEAD
_HEADER_WORDS = 6
_FRAMES, _RECEIVED, _FORWARDED, _DROPPED, _REJECTED, _DUPLICATES = (
    getattr(Network, name).offset
    for name in ("FRAMES", "RECEIVED", "FORWARDED", "DROPPED", "REJECTED", "DUPLICATES")
)


class _Outlet:
    """A port's sending side. The bytes are those of the frames that have not begun to leave."""

    __slots__ = (
        "acks", "counter", "free", "is_claimed", "is_due", "number", "overtakers", "own", "own_bytes",
        "own_end", "passing", "passing_bytes", "passing_end", "wakes",
    )  # fmt: skip

    def __init__(self, number: int) -> None:
        self.number, self.counter = number, PORT_COUNTERS[number].offset
        self.own, self.passing, self.acks = deque[Frame](), deque[Frame](), deque[Frame]()
        self.own_bytes = self.passing_bytes = self.overtakers = 0
        self.free = self.own_end = self.passing_end = self.wakes = 0.0
        self.is_claimed = False
        """Whether a frame is on its way here through the cipher."""
        self.is_due = False
        """Whether an event will start the next frame."""


class _Inlet:
    __slots__ = ("free", "stored")

    def __init__(self) -> None:
        self.free, self.stored = 0.0, deque[tuple[float, int]]()
        """When each frame begins to leave, and its size."""


class TimedNic:
    """It keeps the time of the golden model's NIC, which has the registers, and lasts until a reset."""

    def __init__(
        self,
        queue: TimedQueue,
        timeline: Timeline,
        nic: Nic,
        land: Callable[[Nic, Send], None],
        transmit: Transmit,
    ) -> None:
        self._timeline, self._nic, self._land, self._transmit = timeline, nic, land, transmit
        self._counters, self._sender = nic.counters, Sender(queue, timeline, nic, self._wake)
        self.offer = self._sender.offer
        self._outlets = [_Outlet(port) for port in range(timeline.config.network_ports)]
        self._inlets: dict[int, _Inlet] = {}
        self._issued: deque[tuple[_Outlet, Frame]] = deque()
        """For the sending cipher, which has the first."""
        self._waiting_acks = 0
        self._opener = self._receiver = 0.0
        """When the receiving cipher and the receiver are free."""

    def arrive(self, neighbour: int, frame: Frame) -> None:
        timeline, size = self._timeline, frame.size
        now = timeline.now
        inlet = self._inlets.get(neighbour) or self._inlets.setdefault(neighbour, _Inlet())
        stored = inlet.stored
        while stored and stored[0][0] <= now:
            stored.popleft()
        if stored and sum([each for _, each in stored]) + size > INLET_BYTES:
            self._counters[_DROPPED] += 1
            return
        start, words = max(now + latencies.INLET, inlet.free), size // UNIT_BYTES
        if frame.target != self._nic.chip:
            inlet.free = start + words
            timeline.at(inlet.free, partial(self._forward, frame))
        else:
            start = max(start, self._opener)
            inlet.free = self._opener = start + words + latencies.CIPHER
            taking = (size - FRAME_OVERHEAD) // UNIT_BYTES + _HEADER_WORDS
            taking += latencies.RECEIVER * (frame.answered is None)
            self._receiver = max(self._opener + latencies.OPENED, self._receiver) + taking
            timeline.at(self._receiver, partial(self._receive, frame))
        stored.append((start, size))

    def _receive(self, frame: Frame) -> None:
        counters, now = self._counters, self._timeline.now
        if frame.key != self._nic.key:
            counters[_REJECTED] += 1
            return
        counters[_RECEIVED] += 1
        if frame.answered is not None:
            self._sender.take_ack(frame, frame.answered)
            return
        is_duplicate, wants_answer = receive(frame, now, self._land)
        counters[_DUPLICATES] += is_duplicate
        if not wants_answer:
            return
        ack = Frame(frame.packet, frame.packet.pair.sender.chip, 0, frame.stamp, False)
        ack.answered = now
        if (port := self._nic.port_to(ack.target)) is None or self._waiting_acks >= ACK_QUEUE:
            counters[_DROPPED] += 1
            return
        self._waiting_acks += 1
        self._outlets[port].acks.append(ack)
        self._wake(port)

    def _wake(self, port: int) -> None:
        """Give the cipher the port's next frame, once the port has room. ACKs go first."""
        outlet, timeline = self._outlets[port], self._timeline
        if outlet.is_claimed or outlet.own_bytes >= BACKLOG_BYTES:
            return
        if (room := outlet.own_end - BACKLOG_BYTES + outlet.own_bytes) > timeline.now:
            if outlet.wakes != room:
                outlet.wakes = room
                timeline.at(room, partial(self._wake, port))
            return
        issued = self._issued
        if outlet.acks:
            self._waiting_acks -= 1
            issued.insert(1, (outlet, outlet.acks.popleft()))
        elif frame := self._sender.issue(port):
            issued.append((outlet, frame))
        else:
            return
        outlet.is_claimed = True
        if len(issued) == 1:
            self._seal(timeline.now + latencies.ISSUE)

    def _seal(self, start: float) -> None:
        self._timeline.at(start + self._issued[0][1].size // UNIT_BYTES + latencies.CIPHER, self._sealed)

    def _sealed(self) -> None:
        outlet, frame = self._issued.popleft()
        if self._issued:
            self._seal(self._timeline.now)
        frame.key, outlet.is_claimed = self._nic.key, False
        self._counters[_FRAMES] += 1
        outlet.own.append(frame)
        outlet.own_bytes += frame.size
        self._serve(outlet)
        self._wake(outlet.number)

    def _forward(self, frame: Frame) -> None:
        if (port := self._nic.port_to(frame.target)) is not None:
            outlet = self._outlets[port]
            # The crossbar judged the port as the frame began to cross it.
            leaving = outlet.passing_end - self._timeline.now + frame.size // UNIT_BYTES
            if outlet.passing_bytes + max(leaving, 0) <= _CONGESTED_BYTES:
                self._counters[_FORWARDED] += 1
                outlet.passing.append(frame)
                outlet.passing_bytes += frame.size
                self._serve(outlet)
                return
        self._counters[_DROPPED] += 1

    def _serve(self, outlet: _Outlet) -> None:
        if outlet.is_due:
            return
        if outlet.free > self._timeline.now:
            outlet.is_due = True
            self._timeline.at(outlet.free, partial(self._start, outlet))
        else:
            self._start(outlet)

    def _start(self, outlet: _Outlet) -> None:
        """Forwarded frames go first, but only so many in a row."""
        now, own = self._timeline.now, outlet.own
        is_own = bool(own) and (not outlet.passing or outlet.overtakers == MOST_OVERTAKERS)
        frame = (own if is_own else outlet.passing).popleft()
        outlet.overtakers = outlet.overtakers + 1 if own and not is_own else 0
        end = now + PREAMBLE_BYTES + frame.size
        outlet.free, was_due, outlet.is_due = end + GAP_BYTES, outlet.is_due, False
        self._counters[outlet.counter] += frame.size
        self._transmit(outlet.number, now + latencies.SEALED, frame)
        if is_own:
            outlet.own_bytes, outlet.own_end = outlet.own_bytes - frame.size, end
        else:
            outlet.passing_bytes, outlet.passing_end = outlet.passing_bytes - frame.size, end
        if own or outlet.passing:
            self._serve(outlet)
        if is_own and was_due:
            self._wake(outlet.number)
