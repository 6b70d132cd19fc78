"""Batched products, with bias, activation and the cast applied in SRAM.

The first loads are thin, so that the array starts early. Where memory sets the pace, rows are loaded whole,
and the last block is halved so that little remains to sum. If a product of up to 16 blocks fits SRAM, its
factors may arrive in growing bands of rows, each multiplied by all that has arrived of the other. Its first
stores then wait, to leave memory to the loads.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import prod

from minimaia_hw.spec.formats import F32, I32

from ...base.cutting import ceil_div, round_up
from ...base.reshaping import merge_axes
from ...base.spaces import DEVICE_MEMORY, L2, MemoryKind
from ...base.view import Shape, View
from ...tile import Machine, Task, TileProgram
from ...vector import Kernel
from ..operands import buffer_like, fetch, multiplied
from .k_loop import Factor, multiply, slabs
from .patches import Patches
from .search import choose_tiling
from .staircase import Staircase, choose_staircase
from .tiling import LAST_ROWS, MX_BLOCK, NARROWEST, Problem, edges, shares, slab_footprint, tapered

STRIP = 256
"""The blocks of a single row are so small that they leave together, up to so many columns."""
_BIAS_SHARE = 64
"""One part in so many of SRAM may be kept beside the factors, for biases."""


def gemm(machine: Machine, out: View, x: View, w: View, epilogue: Kernel | None, *rest: View) -> TileProgram:
    """out[..., M, N] = epilogue(x[..., M, K] times the transpose of w[..., N, K], *rest).

    The leading axes of x and w, and all of the rest, broadcast. Without an epilogue, DMA stores the sums.
    SRAM has room for one of the rest to vary along both M and N.
    """
    if out.size == 0:
        return TileProgram(())
    out, x, w, folded = fold_batch(out, x, w, rest)
    return Product(machine, out, x, w, epilogue, folded).program()


def fold_batch(out: View, x: View, w: View, rest: Sequence[View]) -> tuple[View, View, View, list[View]]:
    """Broadcast, and turn as much of the batch as shares one w into more rows of x."""
    batch = out.shape[:-2]
    w = w.broadcast(batch + w.shape[-2:])
    views = [out, x.broadcast(batch + x.shape[-2:]), *(view.broadcast(out.shape) for view in rest)]
    shape, (w_strides, *strides) = merge_axes(
        out.shape[:-1], [(*w.strides[:-2], 0), *(view.strides[:-1] for view in views)]
    )
    if not shape or w_strides[-1]:
        shape, w_strides, strides = (*shape, 1), (*w_strides, 0), [(*steps, 0) for steps in strides]
    out, x, *folded = (
        view.laid_out((*shape, view.shape[-1]), (*steps, view.strides[-1]))
        for view, steps in zip(views, strides, strict=True)
    )
    return out, x, w.laid_out(shape[:-1] + w.shape[-2:], w_strides[:-1] + w.strides[-2:]), folded


def finish(
    task: Task, out: View, sums: View, epilogue: Kernel | None, rest: Sequence[View], rows: int
) -> None:
    """out = epilogue(sums, *rest), so many `rows` at a time."""
    if epilogue is None:
        task.store(out, sums)
        return
    (m, n), inputs = out.shape, [sums, *(fetch(task, view) for view in rest)]
    # DMA quantises from FP32, so the result can replace the sums, which leaves more SRAM to load ahead in.
    result = sums if out.format.is_mx else buffer_like(task, out)
    for row in range(0, m, rows):
        part = result.block(row, rows, 0, n)
        task.vector(epilogue, [part], [x.block(row if x.shape[0] > 1 else 0, rows, 0, n) for x in inputs])
        task.store(out.block(row, rows, 0, n), part)


class Product:
    """`gemm`, for operands that all have the batch's axes. `raw` gets the sums too, for a check."""

    def __init__(
        self,
        machine: Machine,
        out: View,
        x: Factor,
        w: Factor,
        epilogue: Kernel | None,
        rest: Sequence[View],
        *,
        raw: View | None = None,
        frugal: bool = False,
    ) -> None:
        self._machine, self._factors, self._epilogue = machine, (x, w), epilogue
        self._like_out, self._raw = [out, *rest, *([raw] if raw else [])], bool(raw)
        self._problem = Problem(machine, prod(out.shape[:-2]), _layout(x), _layout(w), out.format)
        self._tiling = choose_tiling(self._problem, frugal=frugal)
        self._pieces: dict[Factor, int] = {}
        """The blocks that were first loaded in thin pieces. Only the same pieces are found again."""

    def program(self) -> TileProgram:
        config, tiling, (_, _, x, w, _) = self._machine.config, self._tiling, self._problem
        if stairs := choose_staircase(self._problem, tiling):
            shared = enumerate(product(*shares(self._problem, tiling.grid)))
            tasks = (self._climb(Task(self._machine, tile), *share, stairs) for tile, share in shared)
            return TileProgram(tasks, config.sram_bytes // _BIAS_SHARE)
        sizes = [slab_footprint(config, rows, tiling.k, own) for rows, own in ((tiling.m, x), (tiling.n, w))]
        resident, streamed = sizes if tiling.x_resident else sizes[::-1]
        rows, cols = (len(own[0]) for own in shares(self._problem, tiling.grid))
        passing = ceil_div(cols, tiling.n) if tiling.x_resident else ceil_div(rows, tiling.m)
        panel = min(tiling.panel * resident, tiling.budget) if passing > 1 else 0
        # Keeping more than this would take the room in which DMA loads ahead.
        passed = min(streamed, tiling.budget - panel) if tiling.panel > 1 or passing == 1 else 0
        return TileProgram(self._tasks(), passed + config.sram_bytes // _BIAS_SHARE, panel)

    def _climb(self, task: Task, rows: range, cols: range, staircase: Staircase) -> Task:
        """All of a tile's share of a short product. The staircase is that of the largest share."""
        item, depth = (0,) * len(self._like_out[0].shape[:-2]), self._problem.x.shape[1]
        x, w = self._room_for_factors(task)
        stores, sums = iter(staircase.stores), None
        for stair in staircase.stairs:
            for factor, copy, band, share in zip(self._factors, (x, w), stair[:2], (rows, cols), strict=True):
                if own := _part(share, band):
                    source = factor.pick(item).block(own.start, len(own), 0, depth)
                    _load(task, copy.block(band.start, len(own), 0, depth), source)
            for tall, wide in stair.blocks:
                if sums is None:
                    down, across = store = next(stores)
                    place = item, _part(rows, down), _part(cols, across)
                    sums = self._sums(task, (len(place[1]), len(place[2])))
                m, n = len(_part(rows, tall)), len(_part(cols, wide))
                if m and n:
                    a, b = x.block(tall.start, m, 0, depth), w.block(wide.start, n, 0, depth)
                    multiply(
                        task,
                        [[sums.block(tall.start - down.start, m, wide.start - across.start, n)]],
                        [a],
                        [b],
                        depth,
                    )
                if (tall.stop, wide.stop) == (down.stop, across.stop):
                    if sums.size:
                        self._finish(task, place, sums, last=store == staircase.stores[-1])
                    sums = None
        return task

    def _room_for_factors(self, task: Task) -> tuple[View, View]:
        """In one buffer, since the first of two could leave no gap for the other. All tiles' are alike."""
        depth, word = self._problem.x.shape[1], task.config.word_bytes
        x, w = (
            View.dense(0, (len(own[0]), depth), multiplied(factor.format), row_align=word)
            for own, factor in zip(shares(self._problem, self._tiling.grid), self._factors, strict=True)
        )
        gap = round_up(x.span()[1], word)
        both = task.buffer((ceil_div(gap + w.span()[1], I32.block_bytes),), I32).space
        return x.at(0, both), w.at(gap, both)

    def _sums(self, task: Task, shape: Shape) -> View:
        return task.buffer(shape, F32, packed=not self._epilogue)

    def _tasks(self) -> Iterator[Task]:
        tiling, out = self._tiling, self._like_out[0]
        row_shares, col_shares = shares(self._problem, tiling.grid)
        multiple, width = max(NARROWEST, out.format.block), tiling.n
        if out.shape[-2] == 1 and len(col_shares[0]) > width:
            multiple, width = width, max(1, STRIP // width) * width
        heights, widths = edges(row_shares, tiling.m), edges(col_shares, width, multiple)
        corner = len(heights[0]) - 1, len(widths[0]) - 1

        indices, piece, left = product(*map(range, out.shape[:-2])), tiling.first_piece, self._problem.items
        while items := list(islice(indices, tiling.grid.items)):
            left -= len(items)
            for blocks in tiling.tasks(corner[0] + 1, corner[1] + 1):
                for tile, (item, rows, cols) in enumerate(product(items, heights, widths)):
                    task = Task(self._machine, tile)
                    for i, j, more in blocks:
                        if rows[i] and cols[j]:
                            last = not left and (i, j) == corner
                            self._block(
                                task,
                                (item, rows[i], cols[j]),
                                piece,
                                paired=len(blocks) > 1,
                                more=more,
                                last=last,
                            )
                    yield task
                piece = min(2 * piece, tiling.k)

    def _block(
        self,
        task: Task,
        place: tuple[Shape, range, range],
        piece: int,
        *,
        paired: bool,
        more: bool,
        last: bool,
    ) -> None:
        """`paired` blocks share one loop along K. `more` says that another panel follows."""
        item, rows, cols = place
        tiling, m, n, depth = self._tiling, len(rows), len(cols), self._problem.x.shape[1]
        x = self._factors[0].pick(item).block(rows.start, m, 0, depth)
        w = self._factors[1].pick(item).block(cols.start, n, 0, depth)

        def loaded(factor: Factor, resident: bool) -> Iterator[View]:
            k = (
                self._pieces.setdefault(factor, piece)
                if piece < tiling.k
                else self._pieces.get(factor, piece)
            )
            for step, slab in enumerate(
                slabs(task, factor, k, resident=resident, again=more and not resident), 1
            ):
                yield slab
                task.iteration = step if paired else 0

        # Nothing hides the end of the last block, so half of it leaves while the other half is summed.
        half, task.iteration = MX_BLOCK if last and m > LAST_ROWS else n, 0
        parts = [self._sums(task, (m, min(half, n - col))) for col in range(0, n, half)]
        strips = [range(n)[col : col + tiling.n] for col in range(0, n, tiling.n)]
        strips[-1:] = tapered(strips[-1], tiling.taper * last)
        for strip in strips:
            sums = parts if len(strips) == 1 else [parts[0].block(0, m, strip.start, len(strip))]
            factors = (
                loaded(x, tiling.x_resident),
                loaded(w.block(strip.start, len(strip), 0, depth), not tiling.x_resident),
            )
            # x may have to wait for the op before, and memory should not stand still meanwhile.
            multiply(task, [sums], *factors, depth, weights_first=tiling.skinny and tiling.n > m)
        for col, part in zip(range(cols.start, cols.stop, half), parts, strict=True):
            self._finish(task, (item, rows, range(col, col + part.shape[1])), part, last=last)

    def _finish(self, task: Task, place: tuple[Shape, range, range], sums: View, *, last: bool) -> None:
        item, rows, cols = place
        out, *rest = (
            x.pick(item).block(rows.start, len(rows), cols.start, len(cols)) for x in self._like_out
        )
        if self._raw:
            task.store(rest.pop(), sums)
        finish(task, out, sums, self._epilogue, rest, LAST_ROWS if last else len(rows))


def _part(whole: range, part: range) -> range:
    return whole[part.start : part.stop]


def _load(task: Task, buffer: View, factor: Factor) -> None:
    if isinstance(factor, Patches):
        factor.load(task, buffer)
    else:
        task.load(buffer, factor)


def _layout(factor: Factor) -> View:
    """One of the factor's matrices, without what no tiling depends on."""
    if isinstance(factor, Patches):
        memory, matrix = factor.image.space.memory, View.dense(0, factor.shape[-2:], factor.format)
    else:
        memory, matrix = factor.space.memory, factor.laid_out(factor.shape[-2:], factor.strides[-2:])
    return matrix.at(0, L2 if memory is MemoryKind.L2 else DEVICE_MEMORY)
