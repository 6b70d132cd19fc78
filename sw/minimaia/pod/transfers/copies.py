"""Copies from one chip straight to another."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minimaia_hw.spec.network import MOST_PAYLOAD, UNIT_BYTES

from ...base.cutting import round_up
from ...base.view import View
from ...driver.memory import ALIGNMENT
from .network import Network, Round
from .parts import MOST_PACKETS, Cutter, part_sizes


class Move(NamedTuple):
    sender: int
    source: View
    receiver: int
    target: View


def move(network: Network, groups: Sequence[Sequence[Move]]) -> Iterator[Round]:
    """In each group a chip sends at most once, and receives at most once. The groups take turns."""
    cutters = [[(x, Cutter(x.source, x.target)) for x in group] for group in groups]
    # Four rounds of every port's group fit the ring, at two areas each.
    at_once = min(len(groups), network.topology.ports)
    most = min(MOST_PACKETS * MOST_PAYLOAD, network.room // 8 // at_once)
    sizes = part_sizes(max(x.source.nbytes for group in groups for x in group), most)
    while cutters := [left for group in cutters if (left := [pair for pair in group if pair[1]])]:
        size = next(sizes)
        for group in cutters:
            parts = [(x.sender, x.receiver, *cutter.take(size)) for x, cutter in group]
            nbytes = 2 * (max(source.nbytes for _, _, source, _ in parts) + ALIGNMENT)
            yield Round(nbytes, _steps(network, parts, at_once))


def _steps(network: Network, parts: list[tuple[int, int, View, View]], delay: int) -> Iterator[None]:
    hubs, places = network.hubs, []
    for sender, receiver, source, _ in parts:
        size = round_up(source.nbytes, UNIT_BYTES)
        near = hubs[sender].ring.take(size).part(0, size)
        places.append((near, near if sender == receiver else hubs[receiver].ring.take(size).part(0, size)))
    sends = network.reserve((near, far) for near, far in places if near is not far)
    for (sender, _, source, _), (near, _) in zip(parts, places, strict=True):
        hubs[sender].load(near, near.view(source.shape, source.format), source)
    network.send(sends)
    yield from [None] * delay
    for (_, receiver, _, target), (_, far) in zip(parts, places, strict=True):
        hubs[receiver].store(target, far, far.view(target.shape, target.format))
