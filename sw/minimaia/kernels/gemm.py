"""Batched products, with bias, activation and the cast applied in SRAM."""

from itertools import product

from minimaia_hw.spec.formats import F32

from ..lowering.tensor import accumulator_rows
from ..scheduler import Workspace
from ..vector import Kernel
from ..view import View
from .operands import buffer_like, distinct, fetch, merge_axes
from .patches import Patches
from .ramp import for_short_product
from .slabs import Factor, Slabs
from .tiling import MX_BLOCK, Tiling, choose_tiling

LAST_ROWS = 16
"""The last block leaves in slices of so many rows, so that the vector unit and DMA work side by side."""


def gemm(tile: Workspace, out: View, x: View, w: View, bias: View | None, epilogue: Kernel | None) -> None:
    """out[..., M, N] = epilogue(x[..., M, K] times the transpose of w[..., N, K], bias).

    The leading axes of x and w, and all of the bias, broadcast. Without an epilogue, DMA stores the sums.
    """
    if out.size == 0:
        return
    out, x, w, bias = _fold_batch(out, x, w, bias)
    if epilogue is not None:
        tile.prepare(epilogue)
    batch = out.shape[:-2]
    first = (0,) * len(batch)
    operands = x.pick(first), w.pick(first)
    tiling = choose_tiling(tile.config, *operands, out.format)
    if all(size == 1 for size in batch):
        tiling = for_short_product(tile.config, tiling, *operands, out.format)
    job = _Product(tile, tiling, epilogue)
    for index in product(*map(range, batch)):
        last = all(i == size - 1 for i, size in zip(index, batch, strict=True))
        job.multiply(out.pick(index), x.pick(index), w.pick(index), bias and bias.pick(index), last)


def convolve(
    tile: Workspace, out: View, windows: View, w: View, bias: View | None, epilogue: Kernel | None
) -> None:
    """out[batch, N, pixels] = epilogue(w[N, K] times each of an image's `Patches`, bias[N, 1])."""
    if out.size == 0:
        return
    if epilogue is not None:
        tile.prepare(epilogue)
    images, *shape = out.shape
    columns = View.dense(0, (shape[1], w.shape[1]), windows.format)
    job = _Product(tile, choose_tiling(tile.config, w, columns, out.format), epilogue)
    for image in range(images):
        patches = Patches.of(windows.pick((image,)))
        job.multiply(
            out.pick((image,)), w, patches, bias and bias.broadcast(tuple(shape)), image == images - 1
        )


def _fold_batch(out: View, x: View, w: View, bias: View | None) -> tuple[View, View, View, View | None]:
    """Broadcast, and turn as much of the batch as shares one w into more rows of x."""
    batch = out.shape[:-2]
    w = w.broadcast(batch + w.shape[-2:])
    views = [out, x.broadcast(batch + x.shape[-2:]), *([bias.broadcast(out.shape)] if bias else [])]
    shape, (w_strides, *strides) = merge_axes(
        out.shape[:-1], [(*w.strides[:-2], 0), *(view.strides[:-1] for view in views)]
    )
    if not shape or w_strides[-1]:
        shape, w_strides, strides = (*shape, 1), (*w_strides, 0), [(*steps, 0) for steps in strides]
    out, x, *rest = (
        View(view.address, (*shape, view.shape[-1]), (*steps, view.strides[-1]), view.format)
        for view, steps in zip(views, strides, strict=True)
    )
    w = View(w.address, shape[:-1] + w.shape[-2:], w_strides[:-1] + w.strides[-2:], w.format)
    return out, x, w, rest[0] if rest else None


class _Product:
    def __init__(self, tile: Workspace, tiling: Tiling, epilogue: Kernel | None) -> None:
        self.tile, self.tiling, self.epilogue = tile, tiling, epilogue
        self.slabs = Slabs(tile, self.tiling.budget)
        self.piece = self.tiling.first_piece

    def multiply(self, out: View, x: View, w: Factor, bias: View | None, last: bool) -> None:
        m, n, (rows, cols), depth = self.tiling.m, self.tiling.n, out.shape, x.shape[1]
        for row, col, x_again, w_again in self.tiling.blocks(rows, cols):
            self._block(
                out.block(row, m, col, n),
                (x.block(row, m, 0, depth), x_again),
                (w.block(col, n, 0, depth), w_again),
                bias and bias.block(row, m, col, n),
                last and row + m >= rows and col + n >= cols,
            )
            if self.piece < self.tiling.k:
                self.piece *= 2

    def _block(
        self, out: View, x: tuple[View, bool], w: tuple[Factor, bool], bias: View | None, last: bool
    ) -> None:
        tile, k = self.tile, self.tiling.k
        (m, n), depth = out.shape, x[0].shape[1]
        if depth == 0:
            zeros = tile.buffer((m, n), F32)
            tile.fill(zeros, 0)
            self._finish(out, zeros, bias, m)
            return

        accumulator = tile.accumulators(m, n)
        for start in range(0, depth, k):
            a = self.slabs.take("x", x[0].block(0, m, start, k), self.piece)
            b = self.slabs.take("w", w[0].block(0, n, start, k), self.piece)
            step, width, closing = min(a.piece, b.piece), a.source.shape[1], start + k >= depth
            # Nothing hides the end of the last block, so half of it leaves while the other half is summed.
            cols = MX_BLOCK if closing and last and m > LAST_ROWS else n
            for col in range(0, n, cols):
                row = accumulator + accumulator_rows(tile.config, m, col)
                target = out.block(0, m, col, cols)
                sums: View | None = None
                for at in range(0, width, step):
                    left, right = a.columns(at, step), b.columns(at, step).block(col, cols, 0, step)
                    if closing and at + step >= width:
                        sums = tile.buffer(target.shape, F32, packed=self.epilogue is None)
                    tile.matmul(sums, left, right, row, first=start + at == 0)
                if col + cols >= n:
                    self.slabs.give_back("x", a, x[1])
                    self.slabs.give_back("w", b, w[1])
                if sums is not None:
                    self._finish(target, sums, bias and bias.block(0, m, col, cols), LAST_ROWS if last else m)
        tile.release_accumulators(accumulator)

    def _finish(self, out: View, sums: View, bias: View | None, rows: int) -> None:
        tile, (m, n) = self.tile, out.shape
        if self.epilogue is None:
            tile.store(out, sums)
            tile.release(sums)
            return
        inputs = [sums, fetch(tile, distinct(bias))] if bias else [sums]
        result = buffer_like(tile, out)
        for row in range(0, m, rows):
            part = result.block(row, rows, 0, n)
            tile.vector(
                self.epilogue, [part], [v.block(row if v.shape[0] > 1 else 0, rows, 0, n) for v in inputs]
            )
            tile.store(out.block(row, rows, 0, n), part)
        tile.release(*inputs, result)
