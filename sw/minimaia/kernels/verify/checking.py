"""Checking a product from what is in device memory. It shares no load or buffer with the product itself."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from minimaia_hw.spec.formats import BF16, F32, I32, Format

from ...base.cutting import round_up
from ...base.view import View
from ...encoding.tensor import largest_block
from ...tile import Machine, Task
from ...vector import Kernel
from ..operands import buffer_like, distinct, multiplied, rows_abut
from ..product.k_loop import multiply
from ..product.tiling import MX_BLOCK
from . import checksums
from .blocks import Block, Blocks
from .checksums import fold, program

_GROUP = 4
"""Rows that keep a vector unit of eight lanes full."""


class Records(NamedTuple):
    """The device memory that a product and one round of its checks write."""

    out: View
    sums: View
    """The same view as `out`, if that holds the sums as they are."""
    parts: View
    """[2 * bands, K]: the high and the low part of each band's checksum of x."""
    expected: View
    """[2 * bands, N]: those times the transpose of w."""
    quantised: View | None
    """A second copy of an MX or `f16` result, since only a store can convert to those."""
    repeats: View
    """[suspects, rows, columns]: room to compute each suspect block a second time."""
    flags: View
    """[1, blocks]. Block i passes if it writes `ticket` + i, which nothing left from earlier work equals."""


class Checker:
    """Makes the tasks of one round. The `suspects` get the strict test."""

    def __init__(
        self,
        machine: Machine,
        records: Records,
        blocks: Blocks,
        epilogue: Kernel | None,
        ticket: int,
        suspects: Sequence[Block],
    ) -> None:
        self._machine, self._records, self.blocks = machine, records, blocks
        self._epilogue, self._ticket, self._depth = epilogue, ticket, blocks.w.shape[1]
        self._repeats = {
            block: records.repeats.pick((number,))._replace(shape=blocks.part(blocks.out, block).shape)
            for number, block in enumerate(suspects)
        }

    def sum_bands(self) -> Iterator[Task]:
        for band, (_, x, _) in enumerate(self.blocks.bands):
            step = self._step(x.shape[0], BF16.block_bytes)
            for start in range(0, self._depth, step):
                task, source = Task(self._machine), x.block(0, x.shape[0], start, step)
                checksum = fold(task, checksums.weighted, _read(task, source, BF16))
                parts = task.buffer((2, source.shape[1]), BF16)
                task.vector(program(checksums.split, 1), _rows_of(parts), [checksum])
                task.store(self._records.parts.block(2 * band, 2, start, step), parts)
                yield task

    def predict(self) -> Iterator[Task]:
        """The checksums that the result should have."""
        return self._multiply(self._records.expected, self._records.parts, self.blocks.w)

    def redo(self, block: Block) -> Iterator[Task]:
        """Whatever `test` compares with that has to pass through device memory."""
        blocks, quantised = self.blocks, self._records.quantised
        if block in self._repeats:
            yield from self._multiply(self._repeats[block], blocks.bands[block.band].x, blocks.weights(block))
        if quantised:
            sums = _read(task := Task(self._machine), blocks.part(blocks.sums, block))
            task.store(
                blocks.part(quantised, block), self._finished(task, block, sums) if self._epilogue else sums
            )
            yield task

    def test(self, block: Block) -> Task:
        """Write the block's flag. Each part of the test leaves marks, and all of them must hold."""
        task, records, blocks = Task(self._machine), self._records, self.blocks
        ticket, stored = self._ticket + blocks.number(block), blocks.part(blocks.out, block)
        (rows, cols), strict = stored.shape, block in self._repeats
        bound = self._bound(task, block) if strict else None
        sums = _read(task, blocks.part(blocks.sums, block))
        marks = task.buffer((1, cols + 2 * rows), I32)

        checksum, limit = fold(task, checksums.weighted, sums), bound or fold(task, checksums.largest, sums)
        expected = _read(task, records.expected.block(2 * block.band, 2, block.col, cols))
        kernel = program(checksums.is_within if strict else checksums.is_close, 4)
        task.vector(
            kernel, [marks.block(0, 1, 0, cols)], [checksum, *_rows_of(expected), limit], scalar=ticket
        )
        marked = cols
        if strict:
            marked += _compare(
                task, [sums, _read(task, self._repeats[block])], marks.block(0, 1, marked, rows), ticket
            )
        if blocks.sums != blocks.out:
            quantised = records.quantised and blocks.part(records.quantised, block)
            result = _read(task, quantised) if quantised else self._finished(task, block, sums)
            marked += _compare(task, [result, _read(task, stored)], marks.block(0, 1, marked, rows), ticket)
        flag = task.buffer((1, 1), I32)
        task.vector(program(checksums.all_hold, 1), [flag], [marks.block(0, 1, 0, marked)], scalar=ticket)
        task.store(records.flags.block(0, 1, blocks.number(block), 1), flag)
        return task

    def _finished(self, task: Task, block: Block, sums: View) -> View:
        assert self._epilogue is not None
        bias = self.blocks.bias(block)
        addends = [_read(task, distinct(bias))] if bias else []
        result = buffer_like(task, self.blocks.part(self.blocks.out, block))
        task.vector(checksums.twin(self._epilogue), [result], [sums, *addends])
        return result

    def _multiply(self, target: View, x: View, w: View) -> Iterator[Task]:
        """With the factors in each other's place, so that they meet other cells than in the product."""
        height = self.blocks.height
        rows, cols = largest_block(self._machine.config, height, height)
        cols = min(cols, height)
        step = self._step(max(rows, cols), BF16.block_bytes * (1 + (F32 in (x.format, w.format))))

        def slabs(task: Task, factor: View, start: int, count: int) -> Iterator[View]:
            for at in range(0, self._depth, step):
                source = factor.block(start, count, at, step)
                task.load(buffer := task.buffer(source.shape, multiplied(source.format), packed=True), source)
                yield buffer

        for col, row in product(range(0, w.shape[0], rows), range(0, x.shape[0], cols)):
            task, piece = Task(self._machine), target.block(row, cols, col, rows).swap()
            sums = task.buffer(piece.shape, F32)
            multiply(task, [[sums]], slabs(task, w, col, rows), slabs(task, x, row, cols), self._depth)
            task.store(piece, sums)
            yield task

    def _bound(self, task: Task, block: Block) -> View:
        """For each column, the most that rounding can move its checksum. The tensor unit has no say in it."""
        x, w = self.blocks.bands[block.band].x, self.blocks.weights(block)
        error = _bits(checksums.relative_error(self._depth))
        bound = task.buffer((1, w.shape[0]), F32)
        task.fill(bound, _bits(checksums.least_bound(self._depth)))
        step = self._step(max(x.shape[0], w.shape[0]), BF16.block_bytes)
        for start in range(0, self._depth, step):
            rows = _read(task, x.block(0, x.shape[0], start, step), BF16)
            slack = fold(task, checksums.weighted, rows)
            magnitudes = fold(task, checksums.weighted_magnitudes, rows)
            task.vector(program(checksums.slack, 2), [slack], [slack, magnitudes], scalar=error)
            rows = _read(task, w.block(0, w.shape[0], start, step), BF16)
            task.vector(checksums.add_slack(), [_turned(bound)], [rows, slack, _turned(bound)])
        task.vector(program(checksums.unless_huge, 1), [bound], [bound], scalar=error)
        return bound

    def _step(self, rows: int, element_bytes: int) -> int:
        """How much of K to take at once. Few rows count as four, to leave room for their sum in FP32."""
        row_bytes = self.blocks.buffer_bytes // round_up(rows, 4)
        return max(1, row_bytes // element_bytes // MX_BLOCK) * MX_BLOCK


def _read(task: Task, source: View, format: Format | None = None) -> View:
    """A copy that is the check's own."""
    buffer = task.buffer(source.shape, format) if format else buffer_like(task, source)
    task.load(buffer, source)
    return buffer


def _compare(task: Task, pair: list[View], marks: View, ticket: int) -> int:
    """Mark whether two buffers have the same bits. Returns how many marks that took."""
    if all(map(rows_abut, pair)) and pair[0].shape[0] % _GROUP == pair[0].shape[1] % 2 == 0:
        # A few long rows spare most of the reductions, and BF16 goes two at a time.
        pair = [View.dense(x.address, (_GROUP, x.nbytes // _GROUP // 4), I32, x.space) for x in pair]
    marks = _turned(marks.block(0, 1, 0, pair[0].shape[0]))
    task.vector(program(checksums.rows_are_equal, 2), [marks], pair, scalar=ticket)
    return marks.size


def _rows_of(matrix: View) -> list[View]:
    return [matrix.block(row, 1, 0, matrix.shape[1]) for row in range(matrix.shape[0])]


def _turned(row: View) -> View:
    return View.dense(row.address, row.shape[::-1], row.format, row.space)


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.uint32))
