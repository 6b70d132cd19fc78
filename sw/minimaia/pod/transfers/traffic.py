"""Estimates the cycles of transfers that cross a topology at the same time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from minimaia_hw.spec.network import LINK_LATENCY, MOST_PAYLOAD, UNIT_BYTES, WIRE_OVERHEAD
from minimaia_hw.spec.topology import SWITCH, Topology

_CIPHER_START = 40
"""The cycles that a frame takes in a cipher, beside its payload."""
_STAGE_START = 500
"""From one stage's last byte at a port to the next stage's first."""
_FORWARDED = 1.3
"""Frames that chips forward take so much longer, as full buffers drop some."""

Numbers = NDArray[np.int64]


class Traffic:
    """Transfer i goes from `senders[i]` to `receivers[i]`."""

    def __init__(self, topology: Topology, senders: Numbers, receivers: Numbers) -> None:
        self.senders, self.receivers = senders, receivers
        self._hops = topology.distances[senders, receivers]
        self._chips, ports = topology.chips, topology.ports
        far_ends = np.array([[far or 0 for far in row] for row in topology.neighbours])
        transfers, links = [], []
        moving, here = np.arange(len(senders)), senders
        while len(moving):
            port = topology.routes[here, receivers[moving]]
            transfers.append(moving)
            links.append(here * (ports + 1) + port)
            here = far_ends[here, port]
            if (switched := here == SWITCH).any():
                here[switched] = [topology.switch_routes[chip] for chip in receivers[moving[switched]]]
                transfers.append(moving[switched])
                links.append(here[switched] * (ports + 1) + ports)
            goes_on = here != receivers[moving]
            moving, here = moving[goes_on], here[goes_on]
        self._transfers, self._links = np.concatenate(transfers), np.concatenate(links)
        is_forwarded = (self._hops > 1) & (topology.name != "switched")
        self._congestion = np.where(is_forwarded, _FORWARDED, 1)
        self._link_count = self._chips * (ports + 1)

    def loads(self, sizes: Numbers) -> NDArray[np.float64]:
        """The cycles for which transfers of these sizes keep each link busy, and each cipher."""
        frames = -(-sizes // MOST_PAYLOAD) + (sizes > 0)  # With an ACK.
        on_wire, in_cipher = sizes + frames * WIRE_OVERHEAD, sizes / UNIT_BYTES + frames * _CIPHER_START
        on_wire = on_wire * self._congestion
        links = np.bincount(self._links, on_wire[self._transfers], self._link_count)
        ciphers = (np.bincount(chips, in_cipher, self._chips) for chips in (self.senders, self.receivers))
        return np.concatenate([links, *ciphers], dtype=np.float64)

    def latency(self, sizes: Numbers) -> float:
        """What the last packet takes beyond that. Each chip on its way stores it and then forwards it."""
        forwarding = (self._hops - 1) * (np.minimum(sizes, MOST_PAYLOAD) + WIRE_OVERHEAD)
        return float(((forwarding + self._hops * LINK_LATENCY + _STAGE_START) * (sizes > 0)).max())


def cycles(stages: Sequence[Sequence[tuple[Traffic, Numbers]]], rounds: float) -> float:
    """For so many overlapping rounds of some stages. A stage's traffic flows at once."""
    loads = [np.sum([traffic.loads(sizes) for traffic, sizes in stage], axis=0) for stage in stages]
    latency = sum(max(traffic.latency(sizes) for traffic, sizes in stage) for stage in stages)
    return float(latency + sum(load.max() for load in loads) + (rounds - 1) * np.sum(loads, axis=0).max())


def along(shape: Sequence[int], axis: int, shifts: Sequence[int]) -> tuple[Numbers, Numbers]:
    """Every chip once for each shift, and the chips that far round the axis from them."""
    grid = np.arange(np.prod(shape)).reshape(shape)
    shifted = [np.roll(grid, -shift, axis).ravel() for shift in shifts]
    return np.tile(grid.ravel(), len(shifts)), np.concatenate(shifted)


def strides_of(numbers: Numbers, step: int) -> list[int]:
    """Along each axis of a grid of evenly spaced numbers, if consecutive ones lie `step` bytes apart."""
    return [int(np.take(numbers, 1, axis).flat[0]) * step for axis in range(numbers.ndim)]
