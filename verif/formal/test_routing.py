"""The routes and turns that a mesh gives its routers, against a separate statement of XY routing."""

from collections import defaultdict
from functools import reduce
from itertools import pairwise, product
from operator import or_

import pytest

from minimaia_hw.noc.mesh import Direction, Mesh
from minimaia_hw.spec.config import MESH_SIDE

_HUB, _MEMORY = (-1, 0), (-2, 0)
_FACING = {(-1, 0): Direction.NORTH, (1, 0): Direction.SOUTH, (0, 1): Direction.EAST, (0, -1): Direction.WEST}


def _walk(source, target):
    """The places that a flit visits: along its row, then along the target's column.

    Above the mesh there is only column 0, so a flit from there to another column first comes down to row 0.
    """
    row, col = source
    path = [source]
    while (row, col) != target:
        if col == target[1]:
            row += 1 if target[0] > row else -1
        elif row < 0:
            row += 1
        else:
            col += 1 if target[1] > col else -1
        path.append((row, col))
    return path


def xy_routing(rows, cols, node):
    """For each way through a node's router, as (in, out), the set of targets whose flits take it.

    This follows every flit of the mesh, and shares nothing with the hardware's `Mesh`.
    """
    places = [*product(range(rows), range(cols)), _HUB, _MEMORY]
    here, targets = places[node], defaultdict(int)

    def facing(place):
        return _FACING.get((place[0] - here[0], place[1] - here[1]), Direction.LOCAL)

    for source, (target, place) in product(places, enumerate(places)):
        for (before, at), (_, after) in pairwise(pairwise([source, *_walk(source, place), place])):
            if at == here:
                targets[facing(before), facing(after)] |= 1 << target
    return dict(sorted(targets.items()))


@pytest.mark.parametrize(("rows", "cols"), list(product(range(1, MESH_SIDE + 1), repeat=2)))
def test_every_flit_has_its_route_and_may_take_each_turn_on_it(rows, cols):
    mesh = Mesh(rows, cols)
    for node in range(mesh.memory):
        taken = xy_routing(rows, cols, node)
        assert all(way in mesh.turns(node)[entry] for entry, way in taken), node
        for way in Direction:
            beyond = reduce(or_, (targets for (_, to), targets in taken.items() if to is way), 0)
            assert mesh.routes(node).get(way, 0) == beyond, (node, way)


@pytest.mark.parametrize(
    ("entry", "way", "targets"),
    [
        ("LOCAL", "WEST", {0, 4, 8, 12, 16, 17}),
        ("LOCAL", "NORTH", {1}),
        ("WEST", "EAST", {2, 3, 6, 7, 10, 11, 14, 15}),
        ("EAST", "SOUTH", {9, 13}),
        ("NORTH", "LOCAL", {5}),
        ("NORTH", "EAST", set()),
        ("EAST", "EAST", set()),
    ],
)
def test_the_statement_of_xy_routing(entry, way, targets):
    """Node 5 of a 4x4 mesh is in row 1 and column 1. The hub and memory, 16 and 17, are above node 0."""
    found = xy_routing(4, 4, 5).get((Direction[entry], Direction[way]), 0)
    assert found == sum(1 << target for target in targets)
