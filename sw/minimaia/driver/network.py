"""Sets the NICs of a pod up: their numbers, key, windows, timers and routes."""

import secrets
import struct
from collections.abc import Iterable, Sequence
from itertools import repeat

from minimaia_hw.spec.network import KEY_BYTES, LINK_LATENCY, MOST_PAYLOAD, WIRE_OVERHEAD
from minimaia_hw.spec.registers import Network, Register, network_address
from minimaia_hw.spec.topology import SWITCH_BUFFER_BYTES, Topology

from .driver import Driver

_TRIES_A_LINK, _MOST_TRIES = 25, 256
_GENERATIONS = 0xFFFF
_FRAME_CYCLES = MOST_PAYLOAD + WIRE_OVERHEAD
_ENDS_CYCLES = 7 * _FRAME_CYCLES
"""For a packet and its ACK to wait their turns at the two ends, and to pass the ciphers."""
_HOP_CYCLES = 2 * (_FRAME_CYCLES + LINK_LATENCY)
"""For each link, there and back: a frame is stored and forwarded, and its ACK may wait behind another."""


def timeout(topology: Topology) -> int:
    queueing = SWITCH_BUFFER_BYTES * (topology.name == "switched")
    return _ENDS_CYCLES + _HOP_CYCLES * topology.diameter + queueing


def retries(topology: Topology) -> int:
    """Each link of a route may lose a packet, so long routes get more."""
    return min(_TRIES_A_LINK * max(1, topology.diameter), _MOST_TRIES) - 1


class Nics:
    """`windows` are the ranges of each chip's L2 that the others may write."""

    def __init__(
        self, drivers: Sequence[Driver], topology: Topology, windows: Sequence[range], *, keeps_keys: bool
    ) -> None:
        self._drivers, self._topology, self._windows = drivers, topology, windows
        self._generation, self._keeps_keys = 0, keeps_keys
        self.keys: dict[int, bytes] = {}
        """By SPI, if they are to be kept."""

    def start(self) -> None:
        """Every chip has just been reset. Frames that are still on their way fail under the new key."""
        self._generation = self._generation % _GENERATIONS + 1
        key = secrets.token_bytes(KEY_BYTES)
        chips = range(len(self._drivers))
        self._write(Network.CHIP, chips)
        self._write(Network.WINDOW_START, (window.start for window in self._windows))
        self._write(Network.WINDOW_END, (window.stop for window in self._windows))
        self._write(Network.GENERATION, repeat(self._generation))
        for word in struct.unpack(f">{KEY_BYTES // 4}I", key):
            self._write(Network.KEY, repeat(word))
        if self._keeps_keys:
            self.keys |= {self._generation << 16 | chip: key for chip in chips}
        self.route(self._topology)

    def route(self, topology: Topology) -> None:
        self._topology = topology
        self._write(Network.TIMEOUT, repeat(timeout(topology)))
        self._write(Network.RETRIES, repeat(retries(topology)))
        for target, ports in enumerate(topology.routes.T.tolist()):
            self._write(Network.ROUTE, [port + 1 << 16 | target for port in ports])

    def _write(self, register: Register, values: Iterable[int]) -> None:
        """One value to each chip. Accesses to different chips overlap in time."""
        address = network_address(self._drivers[0].config, register)
        for driver, value in zip(self._drivers, values, strict=False):
            driver.backend.write_register(address, value)
