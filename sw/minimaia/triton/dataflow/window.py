"""A stretch of a launch in which no load reads what a store writes. It becomes one task."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any, TypeVar

import numpy as np

from .arrays import MASKED, Array
from .nodes import Node, Product, Reduction, Store

Kind = TypeVar("Kind", bound=Node)


class Window:
    def __init__(self, first_stamp: int) -> None:
        self.first_stamp = self.next_stamp = first_stamp
        self._nodes: dict[tuple[type, Hashable], Any] = {}
        self.stores: list[Store] = []
        self.stamp_starts: list[int] = []
        self.stored: list[tuple[Node, Array]] = []
        """For each store in the kernel's order: its first stamp, and what it wrote."""
        self.overwritten = 0
        """The latest stamp of an earlier window that it has replaced."""
        self.merged = self.largest = self.height = 0
        """The most members of a store, the most elements of a member, and the longest chain of nodes."""
        self.fewest_reduced_rows = 0
        """Of a member, or 0 with no reduction."""
        self.has_product = False

    def node(self, kind: type[Kind], key: Hashable, create: Callable[[], Kind]) -> Kind:
        node: Kind | None = self._nodes.get((kind, key))
        if node is None:
            node = self._nodes[kind, key] = create()
            self.largest, self.height = max(self.largest, prod(node.shape)), max(self.height, node.height)
            self.has_product |= isinstance(node, Product)
            if isinstance(node, Store):
                self.stores.append(node)
            elif isinstance(node, Reduction):
                rows = prod(node.shape[:-1])
                self.fewest_reduced_rows = min(self.fewest_reduced_rows or rows, rows)
        return node

    def store(self, node: Store, positions: Array, offsets: Array, iteration: int) -> None:
        memory, live = node.memory, offsets >= 0
        if memory.stamps is None:
            memory.stamps = np.zeros(memory.count, np.int64)
        before = memory.stamps[offsets[live]]
        self.overwritten = int(before[before < self.first_stamp].max(initial=self.overwritten))
        stamps = np.arange(self.next_stamp, self.next_stamp + offsets.size).reshape(offsets.shape)
        memory.stamps[offsets[live]] = stamps[live]
        self.stamp_starts.append(self.next_stamp)
        self.stored.append((node.args[0], positions))
        self.next_stamp += offsets.size
        node.add((positions, offsets, stamps), offsets.size, iteration)
        self.merged = max(self.merged, len(node.members))


def final_offsets(node: Store) -> Array:
    """Without the elements that are written again, so that a window's stores may go in any order."""
    assert node.memory.stamps is not None
    offsets = node.stacked(1)
    return np.where(node.memory.stamps[offsets] == node.stacked(2), offsets, MASKED)
