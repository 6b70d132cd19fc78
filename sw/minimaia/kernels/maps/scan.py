"""Running totals along short rows, by Hillis and Steele's doubling."""

from collections.abc import Iterator
from math import prod

from minimaia_hw.spec.formats import F32, I32

from ... import vector
from ...base.cutting import even, round_up
from ...base.view import View
from ...encoding.functions import kernel_for
from ...tile import Machine, Task, TileProgram
from ...vector import Kernel
from ..operands import as_matrices, buffer_like, each_matrix, streamed
from .elementwise import GROUP_ROWS, block_elements

LONGEST = 128
"""Elements in a row. Results depend on it."""


def scan(machine: Machine, out: View, x: View, combine: Kernel) -> TileProgram:
    """`combine` takes an earlier total and a later one."""
    stacks, wide = as_matrices([out, x], keep_rows=True), I32 if x.format is I32 else F32
    *batch, height, width = stacks[0].shape
    most = max(1, block_elements(machine.config) // round_up(width, GROUP_ROWS))
    rows = even(height, most, GROUP_ROWS, machine.tiles if prod(batch) % machine.tiles else 1)
    same = kernel_for(vector.to_bits, [I32])

    def tasks() -> Iterator[Task]:
        for matrices in each_matrix(stacks):
            for row in range(0, height, rows):
                task, (target, source) = Task(machine), (own.block(row, rows, 0, width) for own in matrices)
                task.load(totals := task.buffer(source.shape, streamed(source.format)), source)
                for distance in (1 << n for n in range(max(1, (width - 1).bit_length()))):
                    is_last = 2 * distance >= width
                    following = buffer_like(task, target) if is_last else task.buffer(target.shape, wide)
                    done, rest = (totals.block(0, rows, *part) for part in ((0, distance), (distance, width)))
                    task.vector(same, [following.block(0, rows, 0, distance)], [done])
                    if rest.size:
                        earlier = totals.block(0, rows, 0, rest.shape[1])
                        task.vector(combine, [following.block(0, rows, distance, width)], [earlier, rest])
                    totals = following
                task.store(target, totals)
                yield task

    return TileProgram(tasks())
