"""The ways in which every chip can get a part from every other, and the choice between them.

A schedule takes the chips as one row, or in their topology's shape, one dimension after the other. In each,
a chip sends what it has straight to the others, or both ways round a ring. Several lanes may run at once,
each with a share of the data and the dimensions in another order, so that all links are busy.
Or else each part spreads down a spanning tree, which suits any cabling.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, product, zip_longest
from typing import NamedTuple

import numpy as np

from minimaia_hw.spec.network import MOST_PAYLOAD
from minimaia_hw.spec.topology import Topology

from ...base.view import Shape
from .parts import MOST_PACKETS
from .traffic import Numbers, Traffic, along, cycles
from .trees import Link, Tree, spanning_trees

_LONGEST_ROW = 64
"""More chips are taken as one row only if their topology has no other shape."""
_DETOURS = 1, 3, 1000
"""What one more link of depth costs a tree, in parts on a link."""
_SHARES = 24
"""Lanes get whole numbers of so many shares."""


class Stage(NamedTuple):
    """Transfer i carries the `slots` from `first[i]` on."""

    traffic: Traffic
    first: Numbers
    slots: int | Numbers

    def sizes(self, offsets: Numbers) -> Numbers:
        ends: Numbers = offsets[self.first + self.slots]
        return ends - offsets[self.first]


class Lane(NamedTuple):
    chips: Numbers
    """Whose part each slot holds, with the dimension that comes first innermost."""
    stages: list[Stage]

    def offsets(self, sizes: Numbers) -> Numbers:
        """Of each slot and of their end, if each chip's part has its size."""
        return np.concatenate([[0], np.cumsum(sizes[self.chips.ravel()])])


class Schedule(NamedTuple):
    name: str
    lanes: list[Lane]
    shares: Sequence[float]

    def largest_round(self, room: int, parts: int) -> int:
        """The most bytes that each of so many chips may give at once, if a ring has so much `room`."""
        overlapping = room // parts // (max(len(lane.stages) for lane in self.lanes) + 2)
        # Short packets cost more than rounds that overlap less.
        packets = min(MOST_PAYLOAD * len(self.lanes), room // parts // 2)
        return min(max(overlapping, packets, 1), MOST_PACKETS * MOST_PAYLOAD)


@lru_cache(maxsize=256)
def choose_schedule(topology: Topology, sizes: tuple[int, ...], room: int) -> Schedule:
    """The one with the fewest estimated cycles, if each chip gives so many bytes."""

    def estimate(schedule: Schedule) -> float:
        rounds = max(1, max(sizes) / schedule.largest_round(room, sum(map(bool, sizes))))
        stages = []
        for lane, share in zip(schedule.lanes, schedule.shares, strict=True):
            offsets = lane.offsets(np.ceil(np.array(sizes) * share / rounds).astype(np.int64))
            stages.append([(stage.traffic, stage.sizes(offsets)) for stage in lane.stages])
        return cycles([list(filter(None, stage)) for stage in zip_longest(*stages)], rounds)

    return min(_schedules(topology), key=estimate)


@lru_cache(maxsize=4)
def _schedules(topology: Topology) -> list[Schedule]:
    own, row = tuple(size for size in topology.shape if size > 1), (topology.chips,)
    shapes = [row] * (topology.chips <= _LONGEST_ROW and own != row) + [own]
    schedules = []
    for shape, is_ring in product(shapes, (False, True)):
        name = ("ring" if is_ring else "direct") + " by dimension" * (len(shape) > 1)
        axes = list(range(len(shape)))
        lanes = [_lane(topology, shape, axes[turn:] + axes[:turn], is_ring) for turn in axes]
        schedules += [Schedule(name, [lane], [1]) for lane in lanes]
        if lanes[1:]:
            used = [(lane, share) for lane, share in zip(lanes, _balanced(lanes), strict=True) if share]
            schedules.append(Schedule(name, [lane for lane, _ in used], [share for _, share in used]))
    if topology.name != "switched" and topology.diameter > 1 and topology.chips <= _LONGEST_ROW:
        for count, detour in product((1, 2), _DETOURS):
            lanes = [_tree_lane(topology, trees) for trees in spanning_trees(topology, count, detour)]
            schedules.append(Schedule("trees", lanes, [1 / count] * count))
    return schedules


def _tree_lane(topology: Topology, trees: Sequence[Tree]) -> Lane:
    """Each stage takes every chip's part one link further down its tree."""
    carried: defaultdict[int, defaultdict[Link, list[int]]] = defaultdict(lambda: defaultdict(list))
    for owner, tree in enumerate(trees):
        for link, depth in tree.items():
            carried[depth][link].append(owner)
    stages = []
    for _, links in sorted(carried.items()):
        # A chip's links take turns, and consecutive slots go as one.
        transfers = sorted(
            (turn, *link, *run) for link in links for turn, run in enumerate(_runs(links[link]))
        )
        _, senders, receivers, first, slots = np.array(transfers).T
        stages.append(Stage(Traffic(topology, senders, receivers), first, slots))
    return Lane(np.arange(topology.chips), stages)


def _runs(numbers: list[int]) -> Iterator[tuple[int, int]]:
    """The start and the length of each run of consecutive ones."""
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        (_, start), *others = run
        yield start, 1 + len(others)


def _lane(topology: Topology, shape: Shape, axes: list[int], is_ring: bool) -> Lane:
    chips = np.arange(topology.chips).reshape(shape).transpose(axes[::-1])
    slots, stages, held = np.argsort(chips.ravel()), [], 1
    for axis in axes:
        for steps in _steps(shape[axis], is_ring):
            senders, receivers = along(shape, axis, [ahead for ahead, _ in steps])
            owners = along(shape, axis, [owner for _, owner in steps])[1]
            stages.append(Stage(Traffic(topology, senders, receivers), slots[owners] // held * held, held))
        held *= shape[axis]
    return Lane(chips, stages)


def _steps(size: int, is_ring: bool) -> Iterator[list[tuple[int, int]]]:
    """For each stage, a chip's transfers: how far ahead the receiver is, and the data's first owner."""
    if not is_ring:
        yield [(ahead, 0) for ahead in range(1, size)]
        return
    forward, backward = [(1, -n) for n in range(size // 2)], [(-1, n) for n in range((size - 1) // 2)]
    yield from ([step for step in both if step] for both in zip_longest(forward, backward))


def _balanced(lanes: list[Lane]) -> Sequence[float]:
    """The shares with which the busiest link has least to do."""
    parts = np.full(lanes[0].chips.size, MOST_PACKETS * MOST_PAYLOAD)
    loads = np.array(
        [sum(x.traffic.loads(x.sizes(lane.offsets(parts))) for x in lane.stages) for lane in lanes]
    )
    splits = [split for split in product(range(_SHARES + 1), repeat=len(lanes)) if sum(split) == _SHARES]
    best = min(splits, key=lambda split: (round((np.array(split) @ loads).max()), max(split)))
    return [share / _SHARES for share in best]
