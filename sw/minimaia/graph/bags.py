"""The step that combines bags of a table's rows, and the indices that the host lays out for it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.maps.bags import LARGEST, Combine, combine_bags
from ..runtime import Tensor
from .steps import Gather, Invocation

Indices = NDArray[Any]


class Layout(NamedTuple):
    """As `combine_bags` takes them."""

    ids: Indices
    counts: tuple[int, ...]


def too_large(targets: Indices) -> Indices:
    """For each row, whether its bag must be combined in parts."""
    _, bags, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    return sizes[bags] > LARGEST


def in_parts(targets: Indices) -> tuple[Indices, Indices]:
    """For each row the number of its bag's part, and each part's target."""
    order, _, ranks = _ranked(targets)
    parts = np.empty_like(order)
    parts[order] = np.cumsum(ranks % LARGEST == 0) - 1
    return parts, targets[order][ranks % LARGEST == 0]


def laid_out(sources: Indices, targets: Indices) -> Layout:
    """Row `sources[i]` of the table belongs to the bag of row `targets[i]`. A bag keeps its rows' order."""
    order, bags, ranks = _ranked(targets)
    sizes = np.bincount(bags)
    places = np.empty_like(sizes)
    places[np.argsort(-sizes, kind="stable")] = np.arange(len(sizes))
    ids = np.zeros((1 + sizes.max(), len(sizes)), np.int64)
    ids[0, places[bags]], ids[1 + ranks, places[bags]] = targets[order], sources[order]
    return Layout(ids, tuple(np.bincount(ranks).tolist()))


def _ranked(targets: Indices) -> tuple[Indices, Indices, Indices]:
    """The rows by target, and for each its bag's number and its place in that bag."""
    order = np.argsort(targets, kind="stable")
    _, starts, bags = np.unique(targets[order], return_index=True, return_inverse=True)
    return order, bags, np.arange(len(order)) - starts[bags]


@dataclass(eq=False, kw_only=True)
class Bags(Gather):
    """The inputs are a table, the ids of a `Layout` and perhaps more. It writes only the bags' rows."""

    counts: tuple[int, ...]
    combine: Combine
    scales: bool
    """Whether a third input holds the scales rather than a base."""

    def _invocation(self, out: Tensor, operands: list[Tensor]) -> Invocation:
        table, ids, third = [*operands, None][:3]
        base, scales = (None, third) if self.scales else (third, None)
        return combine_bags, out, table, ids, base, scales, self.counts, self.combine
