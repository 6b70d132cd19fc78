"""Finds the strided views in a matrix of offsets."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...base.view import Shape, View
from ..dataflow.arrays import Array

_MOST_AXES = 4
"""Of one DMA command."""


class Run(NamedTuple):
    """Some elements of a matrix in SRAM, and their offsets as a start and strides."""

    near: View
    start: int
    strides: Shape

    def within(self, far: View) -> View:
        """Where they lie in a flat array."""
        size = far.format.block_bytes
        return far.at(far.address + self.start * size).laid_out(
            self.near.shape, tuple(stride * size for stride in self.strides)
        )


def strides_of(offsets: Array) -> tuple[int, int] | None:
    """`None` unless the whole matrix is one view. An axis of one element gets the stride of a dense one."""
    (rows, cols), first = offsets.shape, int(offsets[0, 0])
    across = int(offsets[0, 1]) - first if cols > 1 else 1
    down = int(offsets[1, 0]) - first if rows > 1 else cols * across
    last = first + (rows - 1) * down + (cols - 1) * across
    if last != offsets[-1, -1] or min(first, last, offsets[0, -1], offsets[-1, 0]) < 0:
        return None
    expected = np.arange(rows)[:, None] * down + (np.arange(cols) * across + first)
    return (down, across) if (offsets == expected).all() else None


def runs(offsets: Array, near: View) -> list[Run]:
    """Few views that cover all but the masked elements. Runs of elements join into runs of runs."""
    if strides := strides_of(offsets):
        return [Run(near, int(offsets[0, 0]), strides)]
    rows, cols = np.nonzero(offsets >= 0)
    starts = np.stack(
        [offsets[rows, cols], near.address + rows * near.strides[0] + cols * near.strides[1]], 1
    )
    layouts: list[tuple[Shape, ...]] = [()] * len(starts)
    for level in range(_MOST_AXES):
        if len(starts) < 2:
            break
        joins = np.array([a == b for a, b in pairwise(layouts)]) if level else True
        found = list(progressions(starts, joins))
        layouts = [((count, *step), *layouts[i]) if count > 1 else layouts[i] for i, count, step in found]
        starts = starts[[i for i, _, _ in found]]
    result = []
    for (start, address), layout in zip(starts.tolist(), layouts, strict=True):
        shape, far, steps = zip(*layout or [(1, 1, near.format.block_bytes)], strict=True)
        result.append(Run(near.at(address).laid_out(shape, steps), start, far))
    return result


def progressions(points: Array, joins: Array | bool = True) -> Iterator[tuple[int, int, list[int]]]:
    """The first point, the length and the step of each. `joins` says which neighbours may share one."""
    steps, last = np.diff(points, axis=0), len(points) - 1
    joins = np.broadcast_to(joins, last)
    ends = [*np.flatnonzero(~joins[1:] | (steps[1:] != steps[:-1]).any(1)).tolist(), last - 1]
    first = 0
    while first <= last:
        if first == last or not joins[first]:
            count, step = 1, [0] * points.shape[1]
        else:
            count, step = ends[bisect_left(ends, first)] - first + 2, steps[first].tolist()
        yield first, count, step
        first += count
