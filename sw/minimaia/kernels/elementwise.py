"""Any elementwise function, over any views, with broadcasting."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.formats import Format

from ..scheduler import Workspace
from ..vector import Kernel
from ..view import View, round_up
from .operands import buffer_like, distinct, fetch, merge_axes, streamed

BLOCK_ELEMENTS = 4096
"""Enough to make command fetch a small part of the traffic, and no more, so that the pipeline fills soon."""
SRAM_SHARE = 16
COLUMN_STEP = 32
"""Blocks are a multiple of this wide: whole MX blocks, vector widths and memory words."""
GROUP_ROWS = 8
"""The most rows that the vector unit works on together."""


class Constant(NamedTuple):
    """An operand that is the same 32 bits everywhere, and takes no device memory."""

    bits: int
    format: Format


def map_elements(
    tile: Workspace, kernel: Kernel, outputs: Sequence[View], inputs: Sequence[View | Constant]
) -> None:
    """Run `kernel` on every element. The outputs have one shape, to which the inputs broadcast."""
    shape = outputs[0].shape
    if 0 in shape:
        return
    tile.prepare(kernel)
    buffers: dict[int, View] = {}
    for index, operand in enumerate(inputs):
        if isinstance(operand, Constant):
            buffers[index] = tile.buffer((1, 1), operand.format)
            tile.fill(buffers[index], operand.bits)
    views = {index: view.broadcast(shape) for index, view in enumerate(inputs) if isinstance(view, View)}

    loaded: dict[int, View] = {}
    for blocks in _blocks(tile.config, [*outputs, *views.values()]):
        targets = blocks[: len(outputs)]
        for index, block in zip(views, map(distinct, blocks[len(outputs) :]), strict=True):
            if loaded.get(index) != block:
                if index in buffers:
                    tile.release(buffers[index])
                loaded[index], buffers[index] = block, fetch(tile, block)
        results = [buffer_like(tile, target) for target in targets]
        tile.vector(kernel, results, [buffers[index] for index in range(len(inputs))])
        for target, result in zip(targets, results, strict=True):
            tile.store(target, result)
        tile.release(*results)
    tile.release(*buffers.values())


def copy(tile: Workspace, target: View, source: View) -> None:
    """Move elements by DMA alone. The formats are equal, or one of them is MX and neither is `i32`."""
    if 0 in target.shape:
        return
    format = source.format if target.format.is_mx else target.format
    if format.is_mx and source.format is not target.format:
        format = streamed(format)
    for there, here in _blocks(tile.config, [target, source]):
        buffer = tile.buffer(there.shape, format, packed=True)
        tile.load(buffer, here)
        tile.store(there, buffer)
        tile.release(buffer)


def _blocks(config: Config, views: list[View]) -> Iterator[list[View]]:
    """Cut views of one shape alike, into matrices that each take a small share of SRAM."""
    elements = min(BLOCK_ELEMENTS, config.sram_bytes // SRAM_SHARE // 4)
    for matrices in _matrices(views):
        height, width = matrices[0].shape
        # DMA transposes in squares of a word's width.
        turned = any(view.strides[1] and not view.has_dense_rows for view in matrices)
        fewest_rows = min(height, COLUMN_STEP if turned else GROUP_ROWS)
        cols = min(width, max(1, elements // fewest_rows // COLUMN_STEP) * COLUMN_STEP)
        rows = elements // round_up(cols, config.word_bytes // 4)
        if rows > fewest_rows:
            rows -= rows % fewest_rows if rows < height else 0
        for col, row in product(range(0, width, cols), range(0, height, rows)):
            yield [view.block(row, rows, col, cols) for view in matrices]


def _matrices(views: list[View]) -> Iterator[list[View]]:
    """The same elements as few matrices as possible."""
    # MX blocks tie the last axis down.
    fixed = any(view.format.is_mx for view in views)
    free = len(views[0].shape) - fixed
    shape, strides = merge_axes(views[0].shape[:free], [view.strides[:free] for view in views])
    shape += views[0].shape[free:]
    views = [
        View(v.address, shape, s + v.strides[free:], v.format) for v, s in zip(views, strides, strict=True)
    ]

    if len(shape) < 2:
        yield from _fold([view if shape else view.broadcast((1,)) for view in views])
        return

    def merit(axis: int) -> tuple[bool, int, int]:
        transposable = any(view.strides[axis] == view.format.block_bytes for view in views)
        return transposable, min(shape[axis], BLOCK_ELEMENTS // shape[-1]), axis

    views = [view.swap(max(range(len(shape) - 1), key=merit), -2) for view in views]
    for index in product(*map(range, views[0].shape[:-2])):
        yield [view.pick(index) for view in views]


def _fold(views: list[View]) -> Iterator[list[View]]:
    """One long row as many short ones, and a remainder, because the vector unit works on groups of rows."""
    rows, rest = divmod(views[0].shape[0], COLUMN_STEP)
    steps = [COLUMN_STEP // view.format.block * view.strides[0] for view in views]
    for first, shape in ((0, (rows, COLUMN_STEP)), (rows, (1, rest))):
        if 0 not in shape:
            yield [
                View(view.address + first * step, shape, (step, view.strides[0]), view.format)
                for view, step in zip(views, steps, strict=True)
            ]
