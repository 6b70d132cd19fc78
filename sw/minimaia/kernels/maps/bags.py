"""Combines bags of a table's rows: `embedding_bag`, and scatters that add."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import pairwise, product

from minimaia_hw.spec.commands import STREAMS
from minimaia_hw.spec.formats import F32, I32

from ... import vector
from ...base.cutting import even
from ...base.view import View
from ...tile import Machine, Task, TileProgram
from ...vector import Expr, Kernel
from ..operands import COLUMN_STEP, fetch, run_flat, streamed
from .elementwise import GROUP_ROWS, block_elements

Combine = Callable[[Expr, Expr], Expr]
LARGEST = 64
"""Rows in a bag. Results depend on it, since a larger one is combined in parts."""
_TOGETHER = STREAMS - 2


def combine_bags(
    machine: Machine,
    out: View,
    table: View,
    ids: View,
    base: View | None,
    scales: View | None,
    counts: Sequence[int],
    combine: Combine,
) -> TileProgram:
    """out[ids[0, b]] = that row of `base`, if there is one, combined in turn with each table[ids[1 + j, b]].

    The largest bags come first, and `counts[j]` of them have a row j. Last, `scales[b]` multiplies bag b.
    """
    elements, width = block_elements(machine.config), out.shape[1]
    cols = min(width, elements // min(counts[0], GROUP_ROWS) // COLUMN_STEP * COLUMN_STEP)
    rows = even(counts[0], elements // max(cols, ids.shape[0]), GROUP_ROWS, machine.tiles)

    def tasks() -> Iterator[Task]:
        for first, col in product(range(0, counts[0], rows), range(0, width, cols)):
            task, own = Task(machine), [min(rows, count - first) for count in counts if count > first]
            indices = task.fetch(ids.block(0, 1 + len(own), first, rows), I32)
            target, source = (x.block(0, x.shape[0], col, cols) for x in (out, table))
            totals = task.buffer((own[0], target.shape[1]), F32, packed=True)
            start = (
                []
                if base is None
                else [_gathered(task, base.block(0, base.shape[0], col, cols), indices, 0, own[0])]
            )
            for slot in range(0, len(own), _TOGETHER):
                some = own[slot : slot + _TOGETHER]
                parts = [
                    _gathered(task, source, indices, 1 + slot + n, count) for n, count in enumerate(some)
                ]
                for taken, (end, top) in enumerate(pairwise([*some, 0]), 1):
                    views = [x.block(top, end - top, 0, cols) for x in (totals, *start, *parts[:taken])]
                    if top < end:
                        run_flat(task, _combining(combine, len(views) - 1), views[:1], views[1:])
                start = [totals]
            if scales is not None:
                column = fetch(task, scales.block(first, own[0], 0, 1))
                task.vector(_combining(operator.mul, 2), [totals], [totals, column])
            task.store(target, totals, indices.pick((0,)))
            yield task

    return TileProgram(tasks())


def _gathered(task: Task, table: View, indices: View, row: int, count: int) -> View:
    buffer = task.buffer((count, table.shape[1]), streamed(table.format), packed=True)
    task.load(buffer, table, indices.block(row, 1, 0, count).pick((0,)))
    return buffer


@cache
def _combining(combine: Combine, count: int) -> Kernel:
    return vector.assemble(lambda *rows: reduce(combine, rows), ["float"] * count)
