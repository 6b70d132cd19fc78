"""Gives every chip what some or all of them have."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from math import ceil

import numpy as np

from minimaia_hw.spec.network import UNIT_BYTES

from ...base.cutting import round_up
from ...base.view import View
from ...driver.memory import ALIGNMENT
from .network import Network, Reserved, Round
from .parts import Copy, Cutter, part_sizes
from .ring import Area
from .schedules import Lane, choose_schedule
from .traffic import strides_of


def gather(network: Network, copies: Mapping[int, Copy], bases: Sequence[int]) -> Iterator[Round]:
    """`copies` has a source on each chip that gives one. Its target is on all, from their `bases` on."""
    cutters = {chip: cutter for chip, copy in copies.items() if (cutter := Cutter(*copy))}
    if not cutters:
        return
    totals = tuple(copies[chip][0].nbytes if chip in cutters else 0 for chip in range(len(bases)))
    schedule = choose_schedule(network.topology, totals, network.room)
    sizes = part_sizes(max(totals), schedule.largest_round(network.room, len(cutters)))
    while any(cutters.values()):
        size, parcels = next(sizes), []
        for lane, share in zip(schedule.lanes, schedule.shares, strict=True):
            most = round_up(ceil(size * share), UNIT_BYTES)
            parcels.append(_Parcel(network, lane, {chip: x.take(most) for chip, x in cutters.items() if x}))
        yield Round(sum(x.offsets[-1] + ALIGNMENT for x in parcels), _steps(network, parcels, bases))


def _steps(network: Network, parcels: list["_Parcel"], bases: Sequence[int]) -> Iterator[None]:
    stages = list(zip_longest(*(parcel.reserve() for parcel in parcels), fillvalue=Reserved()))
    for parcel in parcels:
        parcel.load()
    for stage in stages:
        for copies in stage:
            network.send(copies)
        yield
    for parcel in parcels:
        parcel.store(bases)


class _Parcel:
    """One lane's parts in one round. They lie alike in an area of every chip's ring."""

    def __init__(self, network: Network, lane: Lane, copies: Mapping[int, Copy]) -> None:
        self._network, self._lane, self._copies = network, lane, copies
        sizes = np.zeros(len(network.hubs), np.int64)
        sizes[list(copies)] = [round_up(source.nbytes, UNIT_BYTES) for source, _ in copies.values()]
        self.offsets = lane.offsets(sizes)
        self._starts = dict(zip(lane.chips.ravel().tolist(), self.offsets.tolist(), strict=False))
        self._areas: list[Area] = []

    def reserve(self) -> list[Reserved]:
        """Take the areas. Returns each stage's sends."""
        areas = self._areas = [hub.ring.take(int(self.offsets[-1])) for hub in self._network.hubs]
        stages = []
        for stage in self._lane.stages:
            columns = stage.traffic.senders, stage.traffic.receivers, self.offsets[stage.first]
            transfers = zip(*(x.tolist() for x in (*columns, stage.sizes(self.offsets))), strict=True)
            stages.append(
                self._network.reserve(
                    (areas[sender].part(start, size), areas[receiver].part(start, size))
                    for sender, receiver, start, size in transfers
                    if size
                )
            )
        return stages

    def load(self) -> None:
        for chip, (source, _) in self._copies.items():
            part = self._areas[chip].part(self._starts[chip], round_up(source.nbytes, UNIT_BYTES))
            self._network.hubs[chip].load(part, part.view(source.shape, source.format), source)

    def store(self, bases: Sequence[int]) -> None:
        stores = self._stores()
        for hub, area, base in zip(self._network.hubs, self._areas, bases, strict=True):
            for target, buffer in stores:
                part = area.part(buffer.address, buffer.span()[1] - buffer.address)
                hub.store(target.at(base + target.address), part, buffer.at(part.address))
        self._areas = []

    def _stores(self) -> list[Copy]:
        """Each target, and where it lies in an area. Evenly spaced ones are joined into one."""
        pairs = [
            (target, View.dense(self._starts[chip], target.shape, target.format))
            for chip, (_, target) in self._copies.items()
        ]
        if len(pairs) < len(self._areas):
            return pairs
        (first, buffer), chips = pairs[0], self._lane.chips
        step = pairs[1][0].address - first.address
        if any(target != first.at(first.address + chip * step) for chip, (target, _) in enumerate(pairs)):
            return pairs
        shape, slot = (*chips.shape, *first.shape), int(self.offsets[1])
        apart, slots = strides_of(chips, step), strides_of(np.arange(chips.size).reshape(chips.shape), slot)
        return [
            (
                first.laid_out(shape, (*apart, *first.strides)),
                buffer.laid_out(shape, (*slots, *buffer.strides)),
            )
        ]
