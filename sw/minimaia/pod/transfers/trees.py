"""Spanning trees, one from each chip, that share a topology's links evenly."""

from collections import Counter
from heapq import heappop, heappush

from minimaia_hw.spec.topology import Topology

_PASSES = 4

Link = tuple[int, int]
Tree = dict[Link, int]
"""Its links, each with its depth."""


def spanning_trees(topology: Topology, count: int, detour: int) -> list[list[Tree]]:
    """`count` sets of them. Each tree in turn is grown again, around the load of all the others."""
    sets: list[list[Tree]] = [[{} for _ in range(topology.chips)] for _ in range(count)]
    loads: Counter[Link] = Counter()
    for _ in range(_PASSES):
        for trees in sets:
            for root, tree in enumerate(trees):
                loads.subtract(tree.keys())
                trees[root] = _grown(topology, root, loads, detour)
                loads.update(trees[root].keys())
    return sets


def _grown(topology: Topology, root: int, loads: Counter[Link], detour: int) -> Tree:
    """By Prim's method. A link costs its load, and `detour` for each link from the root to it."""
    tree: Tree = {}
    frontier, reached = [(0, 0, root, root)], set()
    while frontier:
        _, depth, sender, chip = heappop(frontier)
        if chip not in reached:
            reached.add(chip)
            tree[sender, chip] = depth
            for far in topology.neighbours[chip]:
                if far is not None and far not in reached:
                    heappush(frontier, (loads[chip, far] + detour * depth, depth + 1, chip, far))
    del tree[root, root]
    return tree
