"""Frames, the cables and the switch that carry them, and the order in which a pod's nodes run."""

import random
from collections import Counter, deque
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Protocol

from minimaia_hw.spec.network import FRAME_OVERHEAD, GAP_BYTES, LINK_LATENCY, PREAMBLE_BYTES
from minimaia_hw.spec.topology import SWITCH, SWITCH_BUFFER_BYTES, SWITCH_LATENCY, Impairments, Topology

if TYPE_CHECKING:
    from .transport import Packet

_LOOKAHEAD = PREAMBLE_BYTES + FRAME_OVERHEAD + LINK_LATENCY
"""No frame arrives sooner after it starts to leave."""


class Frame:
    """A transmission of `packet`, or else the ACK of that transmission. `stamp` is when it was issued."""

    __slots__ = ("answered", "key", "packet", "size", "stamp", "target", "urgent")

    def __init__(self, packet: "Packet", target: int, payload: int, stamp: float, urgent: bool) -> None:
        self.packet, self.target, self.size = packet, target, payload + FRAME_OVERHEAD
        self.stamp, self.urgent = stamp, urgent
        self.answered: float | None = None
        """In an ACK: it covers the packets that had landed by this time."""
        self.key: list[int] = []


class Node(Protocol):
    def expect(self, time: float, neighbour: int, frame: Frame) -> None:
        """The last byte of a frame will arrive at `time`."""

    def count_damage(self) -> None: ...

    def run_until(self, until: float) -> float:
        """Returns the time of its next event, or infinity."""


class Wires:
    """Each node runs alone for as long as no frame that is yet to be sent could reach it."""

    def __init__(self, chips: Sequence[Node], topology: Topology, impairments: Impairments) -> None:
        self._switch = _Switch(self, topology)
        self._nodes: list[Node] = [*chips, self._switch]
        self._ends, self._random = topology.neighbours, random.Random(impairments.seed).random
        self._loss, self._damage = impairments.loss, impairments.damage
        self.switch_bytes = Counter[int]()
        """Of the frames that the switch has sent to each chip."""
        self._due = [inf] * len(self._nodes)
        self._turns: list[tuple[float, int]] = []

    def cut(self, one: int, other: int) -> None:
        self._switch.topology = self._switch.topology.without(one, other)
        self._ends = self._switch.topology.neighbours

    def transmit(self, near: int, port: int, start: float, frame: Frame) -> None:
        """The switch's ports are named by the chips at their far ends."""
        if near == SWITCH:
            far: int | None = port
        else:
            far = self._ends[near][port] if port < len(self._ends[near]) else None
        if far is None or (self._loss and self._random() < self._loss):
            return
        if self._damage and self._random() < self._damage:
            self._nodes[far].count_damage()
            return
        time = start + PREAMBLE_BYTES + frame.size + LINK_LATENCY
        self._nodes[far].expect(time, near, frame)
        if time < self._due[far]:
            self._due[far] = time
            heappush(self._turns, (time, far))

    def run(self, now: float, until: float) -> bool:
        """Returns whether anything is left to happen."""
        nodes, due = self._nodes, self._due
        turns = self._turns = [(now, number) for number in range(SWITCH, len(nodes) - 1)]
        due[:] = [now] * len(nodes)
        while turns and turns[0][0] <= until:
            time, number = heappop(turns)
            if time == due[number]:
                due[number] = time = nodes[number].run_until(min(until, time + _LOOKAHEAD))
                if time < inf:
                    heappush(turns, (time, number))
        return min(due) < inf


class _Switch:
    """It stores and forwards, and drops a frame that does not fit its output's buffer."""

    def __init__(self, wires: Wires, topology: Topology) -> None:
        self._wires, self.topology = wires, topology
        self._arriving: list[tuple[float, int, Frame]] = []
        self._order = count()
        self._stored: dict[int, deque[tuple[float, int]]] = {}
        """By output: when each frame will have left, and its size."""

    def expect(self, time: float, neighbour: int, frame: Frame) -> None:
        heappush(self._arriving, (time, next(self._order), frame))

    def count_damage(self) -> None:
        """Only chips have counters."""

    def run_until(self, until: float) -> float:
        arriving = self._arriving
        while arriving and arriving[0][0] <= until:
            now, _, frame = heappop(arriving)
            if (chip := self.topology.switch_routes[frame.target]) is None:
                continue
            stored = self._stored.setdefault(chip, deque())
            while stored and stored[0][0] <= now:
                stored.popleft()
            if sum([size for _, size in stored]) + frame.size <= SWITCH_BUFFER_BYTES:
                start = max(now + SWITCH_LATENCY, stored[-1][0] + GAP_BYTES if stored else 0)
                stored.append((start + PREAMBLE_BYTES + frame.size, frame.size))
                self._wires.switch_bytes[chip] += frame.size
                self._wires.transmit(SWITCH, chip, start, frame)
        return arriving[0][0] if arriving else inf
