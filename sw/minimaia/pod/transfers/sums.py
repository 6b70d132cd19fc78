"""Sums over the chips of a pod, which the hubs add as the terms arrive.

The order is the topology's alone. One dimension after the other, the chips of each row add their terms from
first to last. Quads come first and then ever larger groups; a torus goes along x, y and then z.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from minimaia_hw.spec.formats import F32, I32, Format
from minimaia_hw.spec.network import MOST_PAYLOAD, UNIT_BYTES
from minimaia_hw.spec.topology import Topology

from ...base.cutting import ceil_div, round_up
from ...base.view import View
from .hub import MOST_TERMS, Hub
from .network import Network, Reserved, Round
from .parts import MOST_PACKETS, part_sizes
from .ring import Area, Part
from .traffic import Numbers, Traffic, along, cycles, strides_of

_WIDE = F32.block_bytes
_SPARE_BYTES = 1024
"""Of a round, for the alignment of its areas and for vector programs."""


class _Dimension(NamedTuple):
    size: int
    traffic: Traffic
    """From every chip to the others of its row."""
    ranks: list[int]
    """Each chip's place in its row."""


class _Order(NamedTuple):
    dimensions: list[_Dimension]
    owners: Numbers
    """The chip that ends up with each slot of a sum that is scattered, with the first dimension outermost."""


def all_reduce(network: Network, inputs: Sequence[View], outputs: Sequence[View]) -> Iterator[Round]:
    """The views are contiguous rows, one for each chip."""
    order, chips, (length,) = _order(network.topology), len(inputs), inputs[0].shape
    scatters = _scatters(network.topology, length * _WIDE, network.room)
    slots = chips if scatters else 1
    for start, count, width in _parts(network, ceil_div(length, slots), scatters):
        first, total = start * slots, min(count * slots, length - start * slots)
        sums = _Sum(network, order, inputs[0].format, width, scatters, gathers=scatters)
        loads, stores = ([_row(x, first, total) for x in views] for views in (inputs, outputs))
        yield Round(sums.nbytes, sums.steps([[(0, x)] for x in loads], stores))


def reduce_scatter(network: Network, inputs: Sequence[View], outputs: Sequence[View]) -> Iterator[Round]:
    """The outputs, joined, are the sum of the inputs. The first is the longest."""
    order, format, lengths = _order(network.topology), inputs[0].format, [x.size for x in outputs]
    starts = np.cumsum([0, *lengths]).tolist()
    for start, count, width in _parts(network, lengths[0], True):
        sums = _Sum(network, order, format, width, scatters=True, gathers=False)
        stores = [_row(x, start, min(count, x.size - start)) for x in outputs]
        if min(lengths) == lengths[0]:
            strides = strides_of(order.owners, lengths[0] * format.block_bytes)
            shape = (*order.owners.shape, count)
            loads = [
                [(0, _row(x, start, count).laid_out(shape, (*strides, format.block_bytes)))] for x in inputs
            ]
        else:
            slots = list(enumerate(order.owners.ravel().tolist()))
            loads = [
                [(n, _row(x, starts[chip] + start, stores[chip].size)) for n, chip in slots] for x in inputs
            ]
        yield Round(sums.nbytes, sums.steps(loads, stores))


class _Sum:
    """One round, in slots of `width` elements. Each chip starts with one slot, or if it `scatters`, with
    one for every chip. It then sends the others of a row only the slots that they will keep."""

    def __init__(
        self, network: Network, order: _Order, format: Format, width: int, scatters: bool, gathers: bool
    ) -> None:
        self._network, self._dimensions, self._format = network, order.dimensions, format
        self._width, self._scatters, self._gathers = width, scatters, gathers
        self._slots = len(network.hubs) if scatters else 1
        self.nbytes = width * _element_bytes(network.topology, scatters) + _SPARE_BYTES

    def steps(self, loads: Sequence[Sequence[tuple[int, View]]], stores: Sequence[View]) -> Iterator[None]:
        """`loads` has, for each chip, views with the slots at which they start."""
        network, format, slot = self._network, self._format, self._width * self._format.block_bytes
        held = firsts = self._take(self._slots * slot)
        results, stages, before = self._results(), [], format
        for dimension in self._dimensions:
            is_last = dimension is self._dimensions[-1]
            after = format if is_last or format is I32 else F32
            sends, terms = self._exchange(dimension, held)
            count = terms[0][0].size // before.block_bytes
            held = results if is_last else self._take(count * after.block_bytes)
            scratch = self._take(count * _WIDE * (dimension.size > MOST_TERMS))
            stages.append((sends, list(zip(network.hubs, held, terms, scratch, strict=True)), before, after))
            before = after
        gathers, held = self._gathered(results)

        for hub, first, views in zip(network.hubs, firsts, loads, strict=True):
            for number, view in views:
                part = first.area.part(number * slot, max(view.nbytes, prod(view.shape[:-1]) * slot))
                buffer = part.view((*view.shape[:-1], self._width), format)
                if view.size:
                    hub.load(part, buffer._replace(shape=view.shape), view)
        for sends, sums, before, after in stages:
            network.send(sends)
            yield
            for hub, total, own, spare in sums:
                _add(hub, total, after, own, before, spare)
        for sends in gathers:
            network.send(sends)
            yield
        for hub, part, view in zip(network.hubs, held, stores, strict=True):
            if view.size:
                hub.store(view, part, part.view(view.shape, format))

    def _take(self, size: int) -> list[Part]:
        return [hub.ring.take(size).part(0, size) for hub in self._network.hubs]

    def _results(self) -> list[Part]:
        """Each chip's own slot of the sum. If the others' are gathered, there is room for them around it."""
        slot = self._width * self._format.block_bytes
        if not self._gathers:
            return self._take(slot)
        numbers = np.argsort(_order(self._network.topology).owners.ravel()).tolist()
        return [
            x.area.part(n * slot, slot) for x, n in zip(self._take(self._slots * slot), numbers, strict=True)
        ]

    def _exchange(self, dimension: _Dimension, held: list[Part]) -> tuple[Reserved, list[list[Part]]]:
        """The sends along one dimension, and the terms that each chip then has, in their order."""
        ranks, size = dimension.ranks, held[0].size // (dimension.size if self._scatters else 1)

        def share(chip: int, rank: int) -> Part:
            return held[chip].area.part(held[chip].offset + rank * size * self._scatters, size)

        areas: list[Area] = [part.area for part in self._take((dimension.size - 1) * size)]
        terms = [[area.part(n * size, size) for n in range(dimension.size - 1)] for area in areas]
        for chip, own in enumerate(terms):
            own.insert(ranks[chip], share(chip, ranks[chip]))
        copies = ((share(near, ranks[far]), terms[far][ranks[near]]) for near, far in _pairs(dimension))
        return self._network.reserve(copies), terms

    def _gathered(self, held: list[Part]) -> tuple[list[Reserved], list[Part]]:
        """The sends that give every chip all the slots, by the dimensions in reverse, and the outcome."""
        stages = []
        for dimension in self._dimensions[::-1] if self._gathers else ():
            copies = [
                (held[near], held[near]._replace(area=held[far].area)) for near, far in _pairs(dimension)
            ]
            stages.append(self._network.reserve(copies))
            size = held[0].size * dimension.size
            held = [part.area.part(part.offset // size * size, size) for part in held]
        return stages, held


def _add(hub: Hub, total: Part, result: Format, terms: list[Part], format: Format, scratch: Part) -> None:
    formats, running = [format] * len(terms), I32 if format is I32 else F32
    while len(terms) > MOST_TERMS:
        hub.add(scratch, running, terms[:MOST_TERMS], formats[:MOST_TERMS])
        terms, formats = [scratch, *terms[MOST_TERMS:]], [running, *formats[MOST_TERMS:]]
    hub.add(total, result, terms, formats)


def _parts(network: Network, length: int, scatters: bool) -> Iterator[tuple[int, int, int]]:
    """The start and the elements of each round's part of a slot, and those padded for the NIC."""
    sizes, start = part_sizes(length * _WIDE, _widest(network.topology, network.room, scatters) * _WIDE), 0
    while start < length:
        count = min(round_up(next(sizes) // _WIDE, 2), length - start)
        yield start, count, round_up(count, UNIT_BYTES // 2)
        start += count


def _widest(topology: Topology, room: int, scatters: bool) -> int:
    """The most elements of a slot. Rounds overlap less where their packets would otherwise be short."""
    elements = (room - 2 * _SPARE_BYTES) // _element_bytes(topology, scatters)
    stages, packet = len(_order(topology).dimensions) * (1 + scatters), MOST_PAYLOAD // _WIDE
    return min(max(elements // (stages + 1), min(packet, elements // 2), 2), MOST_PACKETS * packet) // 2 * 2


def _element_bytes(topology: Topology, scatters: bool) -> int:
    """The most that a round takes of a ring, for each element of a slot."""
    held = topology.chips if scatters else 1
    slots = 2 * held
    for dimension in _order(topology).dimensions:
        held //= dimension.size if scatters else 1
        slots += held * (dimension.size + (dimension.size > MOST_TERMS))
    return slots * _WIDE


@lru_cache(maxsize=256)
def _scatters(topology: Topology, nbytes: int, room: int) -> bool:
    """Whether to scatter and gather. If every chip adds everything, there are only half the stages."""

    def estimate(scatters: bool) -> float:
        slots = topology.chips if scatters else 1
        rounds = max(1, nbytes / slots / _WIDE / _widest(topology, room, scatters))
        size, stages = round_up(ceil_div(nbytes, slots), _WIDE) * slots / rounds, []
        for dimension in _order(topology).dimensions:
            size /= dimension.size if scatters else 1
            stages.append([(dimension.traffic, np.full(len(dimension.traffic.senders), round(size)))])
        return cycles(stages * (1 + scatters), rounds)

    fits = 2 * _element_bytes(topology, True) + _SPARE_BYTES <= room
    return fits and estimate(True) < estimate(False)


@lru_cache(maxsize=4)
def _order(topology: Topology) -> _Order:
    shape = tuple(size for size in topology.shape if size > 1)
    axes = list(range(len(shape)))[:: 1 if topology.name == "torus" else -1]
    ranks = np.indices(shape).reshape(len(shape), -1).tolist()
    dimensions = [
        _Dimension(shape[axis], Traffic(topology, *along(shape, axis, range(1, shape[axis]))), ranks[axis])
        for axis in axes
    ]
    return _Order(dimensions, np.arange(topology.chips).reshape(shape).transpose(axes))


def _pairs(dimension: _Dimension) -> Iterator[tuple[int, int]]:
    return zip(dimension.traffic.senders.tolist(), dimension.traffic.receivers.tolist(), strict=True)


def _row(view: View, start: int, count: int) -> View:
    return View.dense(view.address + start * view.format.block_bytes, (max(count, 0),), view.format)
