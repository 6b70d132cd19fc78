"""All that lies between the chips' pins: the cables, the switch and the taps."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from minimaia_hw.spec.errors import ConfigError
from minimaia_hw.spec.topology import SWITCH, Impairments, Topology

from .cable import Cable
from .capture import Frame
from .frames import PREAMBLE, Joiner, Sink, source
from .switch import Switch

Feed = tuple[int, int, bytes | None]
"""A port, and the bytes that it receives from a cycle on. None takes back all that have not yet arrived."""


class Wiring:
    """Takes the chunks that chips with so many `ports` send, and gives what they receive."""

    def __init__(self, topology: Topology, ports: int, impairments: Impairments) -> None:
        self._topology = topology
        self.feeds: defaultdict[int, list[Feed]] = defaultdict(list)
        """By chip: what it must be given before its clock runs again."""
        self.taps: list[Callable[[Frame], None]] = []
        self._untapped: list[Frame] = []
        """A heap. A frame waits here for longer ones that began before it."""
        self._returned: set[bytes] = set()
        """Frames that came back to the chip that made them, as they may while routes change."""

        places = [(chip, port) for chip in range(topology.chips) for port in range(ports)]
        self._senders = {place: Joiner(partial(self._note, *place)) for place in places}
        self._receivers = {place: Joiner(partial(self._note_arrival, place[0])) for place in places}
        self._towards: dict[tuple[int, int], Cable] = {}
        """By chip and port. One with no neighbour has a cable too, for `inject`."""
        self._cables: dict[tuple[int, int], Cable] = {}
        """By their ends (from, to)."""

        def lay(near: int, far: int, sink: Sink) -> Cable:
            return self._cables.setdefault((near, far), Cable(sink, impairments, (near, far)))

        for chip, port in places:
            far, sink = self._far_end(chip, port), partial(self._feed, chip, port)
            loose = Cable(sink, impairments, (chip, chip))
            self._towards[chip, port] = loose if far is None else lay(far, chip, sink)
        outputs = {chip: cable.take for (near, chip), cable in self._cables.items() if near == SWITCH}
        self.switch = Switch(outputs, topology.switch_routes if outputs else ())
        for chip in outputs:
            lay(chip, SWITCH, Joiner(partial(self.switch.receive, chip)).take)
        self._into_switch = [self._cables[chip, SWITCH] for chip in outputs]

    def send(self, chip: int, port: int, cycle: int, data: bytes, last: bool) -> None:
        self._senders[chip, port].take(cycle, data, last)
        if (far := self._far_end(chip, port)) is not None:
            self._cables[chip, far].take(cycle, data, last)

    def advance(self, now: int) -> None:
        """All that was sent before `now` has been given. `feeds` then covers the next `LINK_LATENCY`."""
        for cable in self._into_switch:
            cable.advance(now)
        self.switch.advance(now)
        for cable in self._towards.values():
            cable.advance(now)
        starts = (sender.start for sender in self._senders.values() if sender.start is not None)
        self.tap(before=min(starts, default=now))

    def tap(self, before: float) -> None:
        """Give the taps the frames that have ended, and began before this cycle."""
        while self._untapped and self._untapped[0].cycle < before:
            frame = heapq.heappop(self._untapped)
            for tap in self.taps:
                tap(frame)

    def is_busy(self, now: int) -> bool:
        """Whether a frame is in flight. One in the switch has been given to its next cable already."""
        sending = any(sender.start is not None for sender in self._senders.values())
        return sending or any(cable.is_busy(now) for cable in (*self._towards.values(), *self._into_switch))

    def check_cable(self, one: int, other: int) -> None:
        self._topology.without(one, other)

    def cut(self, one: int, other: int) -> None:
        before, self._topology = self._topology, self._topology.without(one, other)
        for near, far in (one, other), (other, one):
            self._cables[near, far].cut()
            if far == SWITCH:
                self.switch.unplug(near)
            else:
                self.feeds[far].append((before.neighbours[far].index(near), 0, None))
        if self._into_switch:
            self.switch.routes = self._topology.switch_routes

    def check_port(self, chip: int, port: int) -> None:
        if (chip, port) not in self._towards:
            raise ConfigError(f"the pod has no chip {chip!r} with a port {port!r}")

    def inject(self, chip: int, port: int, now: int, frame: bytes) -> None:
        self._towards[chip, port].inject(now, PREAMBLE + frame)

    def _far_end(self, chip: int, port: int) -> int | None:
        return self._topology.neighbours[chip][port] if port < self._topology.ports else None

    def _feed(self, chip: int, port: int, cycle: int, data: bytes, last: bool) -> None:
        self._receivers[chip, port].take(cycle, data, last)
        if data:
            self.feeds[chip].append((port, cycle, data))

    def _note(self, chip: int, port: int, cycle: int, data: bytes) -> None:
        if self.taps:
            forwarded = source(data) != chip or data in self._returned
            heapq.heappush(self._untapped, Frame(cycle, chip, port, data, forwarded))

    def _note_arrival(self, chip: int, cycle: int, data: bytes) -> None:
        if self.taps and source(data) == chip:
            self._returned.add(data)
