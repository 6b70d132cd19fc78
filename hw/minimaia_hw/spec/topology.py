"""How the chips of a pod are cabled, the routes between them, and what cables do to frames."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, count
from math import prod
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from .errors import ConfigError
from .network import MOST_PORTS

SWITCH = -1
"""Stands for the switch wherever a chip's number would."""
SWITCH_BUFFER_BYTES = 16 * 1024
"""For each output port."""
SWITCH_LATENCY = 32
"""The cycles from a frame's last byte entering the switch to its first leaving by an idle port."""
MOST_CHIPS = 2048
QUAD = 4

Shape = tuple[int, ...]
Ports = list[list[int | None]]


@dataclass(frozen=True)
class Impairments:
    """The share of frames that each direction of each cable loses, damages, doubles and reorders."""

    loss: float = 0
    damage: float = 0
    duplication: float = 0
    reordering: float = 0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("loss", "damage", "duplication", "reordering"):
            share = getattr(self, name)
            if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise ConfigError(f"{name} must be a number from 0 to 1, not {share!r}")
            object.__setattr__(self, name, float(share))
        if not _is_whole(self.seed) or self.seed < 0:
            raise ConfigError(f"seed must be a whole number of at least 0, not {self.seed!r}")
        object.__setattr__(self, "seed", int(self.seed))


@dataclass(frozen=True)
class Topology:
    """Cables, and the shortest paths over them. No two cables join the same pair."""

    name: str
    shape: Shape
    """Chips are numbered row-major in it."""
    neighbours: tuple[tuple[int | None, ...], ...]
    """By chip and port: a chip, `SWITCH`, or None for a port with no cable."""

    @property
    def chips(self) -> int:
        return len(self.neighbours)

    @property
    def ports(self) -> int:
        """How many each chip needs."""
        return len(self.neighbours[0])

    @property
    def diameter(self) -> int:
        """The links of the longest route. A path through the switch has 2."""
        return int(self.distances.max())

    @cached_property
    def distances(self) -> NDArray[np.int16]:
        """By source and target: the links between them, or -1 if no path is left."""
        return self._hops[:-1]

    @cached_property
    def routes(self) -> NDArray[np.int8]:
        """By source and target: the port that leads one link nearer, or -1 if none does."""
        nearer = np.stack([self._hops[column] == self.distances - 1 for column in self._far_ends.T])
        nearer &= self.distances > 0
        ranks = self._rank_by_axis() if self.name == "torus" else self._rank_at_random()
        ports = np.where(nearer, ranks, np.uint8(255)).argmin(axis=0)
        routes = np.where(nearer.any(axis=0), ports, -1).astype(np.int8)
        routes.flags.writeable = False
        return routes

    @cached_property
    def switch_routes(self) -> tuple[int | None, ...]:
        """By target: the chip to which the switch hands its frames. That is the target, if it has a cable."""
        cabled = np.flatnonzero((self._far_ends == SWITCH).any(axis=1))
        table: list[int | None] = []
        for target, links in enumerate(self._hops[SWITCH]):
            nearer = cabled[self._hops[cabled, target] == links - 1]
            table.append(int(nearer[target % len(nearer)]) if len(nearer) else None)
        return tuple(table)

    def path(self, source: int, target: int) -> list[tuple[int, int]]:
        """The links (from, to) that the routes take, with `SWITCH` as a node. Empty if there is no route."""
        links: list[tuple[int, int]] = []
        here = source
        for _ in range(self.distances[source, target]):
            ahead = (
                self.switch_routes[target]
                if here == SWITCH
                else self.neighbours[here][self.routes[here, target]]
            )
            assert ahead is not None
            links.append((here, ahead))
            here = ahead
        return links

    def without(self, one: int, other: int) -> "Topology":
        """The same, less the cable between these two. Either may be `SWITCH`."""
        ports = [list(row) for row in self.neighbours]
        if not (_is_whole(one) and _is_whole(other) and self._joins(max(one, other), min(one, other))):
            raise ConfigError(f"no cable joins {_node_name(one)} and {_node_name(other)}")
        for near, far in (one, other), (other, one):
            if near != SWITCH:
                ports[near][ports[near].index(far)] = None
        return replace(self, neighbours=tuple(map(tuple, ports)))

    def _joins(self, chip: int, node: int) -> bool:
        return 0 <= chip < self.chips and node in self.neighbours[chip]

    @cached_property
    def _far_ends(self) -> NDArray[np.intp]:
        """`neighbours`, where a port with no cable leads back to its own chip."""
        rows = enumerate(self.neighbours)
        return np.array([[chip if far is None else far for far in row] for chip, row in rows], np.intp)

    @cached_property
    def _hops(self) -> NDArray[np.int16]:
        """`distances` and a last row for the switch, by a breadth-first search from all targets at once."""
        cabled = (self._far_ends == SWITCH).any(axis=1)
        reached = np.eye(self.chips + 1, self.chips, dtype=bool)
        hops = np.zeros(reached.shape, np.int16)
        while True:
            wider = reached.copy()
            for column in self._far_ends.T:
                wider[:-1] |= reached[column]
            wider[SWITCH] |= reached[:-1][cabled].any(axis=0)
            if np.array_equal(wider, reached):
                hops[~reached] = -1
                hops.flags.writeable = False
                return hops
            hops += ~reached
            reached = wider

    def _rank_by_axis(self) -> NDArray[np.uint8]:
        """By port, source and target: the lowest axis first. Half-way round, targets take turns each way."""
        odd = np.indices(self.shape).sum(axis=0).ravel() % 2
        ranks = [2 * axis + (odd ^ (step < 0)) for axis, step in _torus_ports(self.shape)]
        return np.array(ranks, np.uint8)[:, None, :]

    def _rank_at_random(self) -> NDArray[np.uint8]:
        """By port, source and target: a multiplicative hash, which spreads pairs over equal paths."""
        mixed = np.arange(self.ports * self.chips**2, dtype=np.uint32)
        for _ in range(2):
            mixed *= np.uint32(0x9E3779B1)
            mixed ^= mixed >> 15
        return (mixed >> 25).astype(np.uint8).reshape(self.ports, self.chips, self.chips)


def make_topology(name: str, chips: int | None = None, shape: Sequence[int] | None = None) -> Topology:
    """`"quad"` and `"switched"` take `chips`, and `"torus"` and `"boardfly"` take `shape`."""
    if not isinstance(name, str) or name not in _WIRINGS:
        raise ConfigError(f"topology must be quad, switched, torus or boardfly, not {name!r}")
    sizes = _checked_shape(name, chips, shape)
    most = QUAD if name == "quad" else MOST_CHIPS
    if not 2 <= prod(sizes) <= most:
        raise ConfigError(f"the topology {name} has from 2 to {most:,} chips, not {prod(sizes):,}")
    ports = _WIRINGS[name](sizes)
    needed = max(map(len, ports))
    if needed > MOST_PORTS:
        raise ConfigError(f"a {name} of {sizes} needs {needed} ports a chip, and a chip has {MOST_PORTS}")
    return Topology(name, sizes, tuple((*row, *[None] * (needed - len(row))) for row in ports))


def _checked_shape(name: str, chips: int | None, shape: Sequence[int] | None) -> Shape:
    if name in ("quad", "switched"):
        if shape is not None:
            raise ConfigError(f"the topology {name} takes chips, not a shape")
        if chips is None or not _is_whole(chips):
            raise ConfigError(f"chips must be a whole number, not {chips!r}")
        return (int(chips) // QUAD, QUAD) if name == "switched" and chips % QUAD == 0 else (int(chips),)
    if not isinstance(shape, Sequence) or not all(_is_whole(size) and size > 0 for size in shape):
        raise ConfigError(f"a {name} takes a shape of whole numbers above 0, not {shape!r}")
    sizes = tuple(map(int, shape))
    if name == "torus" and not 1 <= len(sizes) <= 3:
        raise ConfigError(f"a torus has from 1 to 3 axes, not the shape {sizes}")
    if name == "boardfly" and sizes[2:] != (QUAD,):
        raise ConfigError(f"a boardfly's shape is (groups, boards, {QUAD}), not {sizes}")
    if chips is not None and chips != prod(sizes):
        raise ConfigError(f"a {name} of {sizes} has {prod(sizes):,} chips, not {chips!r}")
    return sizes


def _quads(shape: Shape) -> Ports:
    """Each four chips in turn, all joined."""
    chips = prod(shape)
    quads = [range(first, min(first + QUAD, chips)) for first in range(0, chips, QUAD)]
    return [[other for other in quad if other != chip] for quad in quads for chip in quad]


def _switched(shape: Shape) -> Ports:
    """Quads, and each chip's fourth port to the switch."""
    return [[*row, *[None] * (QUAD - 1 - len(row)), SWITCH] for row in _quads(shape)]


def _torus(shape: Shape) -> Ports:
    """A ring along each axis."""
    grid = np.arange(prod(shape)).reshape(shape)
    columns = [np.roll(grid, -step, axis).ravel().tolist() for axis, step in _torus_ports(shape)]
    return [list(row) for row in zip(*columns, strict=True)]


def _torus_ports(shape: Shape) -> list[tuple[int, int]]:
    """The axis and step of each port. An axis of 2 has one link, and an axis of 1 none."""
    return [(axis, step) for axis, size in enumerate(shape) for step in (1, -1)[: size - 1]]


def _boardfly(shape: Shape) -> Ports:
    """Boards are quads. There is a link for each pair of a group's boards, and for each pair of groups.

    A group deals its links to its boards in turn, and a board deals its links to its chips.
    """
    groups, boards, _ = shape
    ports = _quads(shape)
    board_turns = [count() for _ in range(groups)]
    chip_turns = [count() for _ in range(groups * boards)]

    def join(pair: Iterable[int]) -> None:
        one, other = (QUAD * board + next(chip_turns[board]) % QUAD for board in pair)
        ports[one].append(other)
        ports[other].append(one)

    for first in range(0, groups * boards, boards):
        for pair in combinations(range(first, first + boards), 2):
            join(pair)
    for pair in combinations(range(groups), 2):
        join(boards * group + next(board_turns[group]) % boards for group in pair)
    return ports


_WIRINGS: dict[str, Callable[[Shape], Ports]] = {
    "quad": _quads,
    "switched": _switched,
    "torus": _torus,
    "boardfly": _boardfly,
}


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _node_name(node: object) -> str:
    return "the switch" if node == SWITCH else f"chip {node!r}"
