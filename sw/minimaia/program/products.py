"""Explicit products of any size, and the accumulators that they take."""

from itertools import product

from minimaia_hw.spec.config import ACCUMULATOR_ROWS, Config
from minimaia_hw.spec.errors import OutOfMemoryError, ShapeError
from minimaia_hw.spec.formats import F16, F32, I32

from ..base.allocator import Allocator
from ..base.view import View, share_bytes
from ..encoding.commands import Work
from ..encoding.tensor import accumulator_rows, largest_block, matmul


class Products:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._rows = Allocator(ACCUMULATOR_ROWS)
        self._high = False
        self._open: dict[View, int] = {}
        """The first accumulator row of each sum that a later call continues, by its result."""

    def lower(self, c: View, a: View, b: View, first: bool, last: bool) -> list[Work]:
        _check(c, a, b)
        if first == (c in self._open):
            state = (
                "is already under way: end it with last=True" if first else "was never begun with first=True"
            )
            raise ShapeError(f"a sum into this buffer {state}")
        (rows, depth), cols = a.shape, b.shape[0]
        m, n = largest_block(self._config, max(rows, 1), cols)
        blocks = [
            (c.block(row, m, col, n), a.block(row, m, 0, depth), b.block(col, n, 0, depth))
            for row, col in product(range(0, rows, m), range(0, cols, n))
        ]
        sizes = [accumulator_rows(self._config, *sums.shape) for sums, _, _ in blocks]

        works = []
        if first and last:
            for block, size in zip(blocks, sizes, strict=True):
                row = self._take(size, block[0])
                works.append(matmul(*block, row, first))
                self._rows.free(row, size)
            return works

        total = max(sum(sizes), 1)
        if first:
            self._open[c] = self._take(total, c)
        row = self._open[c]
        for (sums, left, right), size in zip(blocks, sizes, strict=True):
            works.append(matmul(sums if last else None, left, right, row, first))
            row += size
        if last:
            self._rows.free(self._open.pop(c), total)
        return works

    def _take(self, size: int, c: View) -> int:
        # From each end in turn, so that one sum drains while the next fills.
        self._high = not self._high
        row = self._rows.allocate(size, high=self._high)
        if row is None:
            raise OutOfMemoryError(
                f"a sum of shape {c.shape} needs {size} accumulator rows, and {self._rows.largest} of "
                f"{ACCUMULATOR_ROWS} are free: use smaller blocks, or end another sum with last=True"
            )
        return row


def _check(c: View, a: View, b: View) -> None:
    matrices = len(a.shape) == len(b.shape) == 2
    if not matrices or a.shape[1] != b.shape[1] or c.shape != (a.shape[0], b.shape[0]) or a.shape[1] == 0:
        raise ShapeError(
            f"matmul takes c[m, n], a[m, k] and b[n, k] with k of 1 or more, "
            f"not {c.shape}, {a.shape} and {b.shape}"
        )
    if c.format is not F32:
        raise ShapeError(f"matmul writes f32, not {c.format.name}: cast the result with the vector unit")
    if I32 in (a.format, b.format):
        raise ShapeError("matmul does not take i32 operands")
    if F16 in (a.format, b.format):
        raise ShapeError("matmul does not take f16 operands: load them into bf16 buffers")
    if not all(view.has_dense_rows for view in (c, a, b)):
        raise ShapeError("matmul needs the elements of each row to be contiguous")
    if share_bytes(c, a) or share_bytes(c, b):
        raise ShapeError("the result of matmul overlaps an operand: give it a buffer of its own")
