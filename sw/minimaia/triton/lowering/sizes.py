"""How large the matrices are that a task works on, and how many programs it merges."""

from collections.abc import Iterator
from itertools import product

from minimaia_hw.spec.commands import MAX_BLOCK
from minimaia_hw.spec.config import Config

from ...base.cutting import ceil_div, round_up
from ...kernels.operands import COLUMN_STEP
from ..dataflow.window import Window

_LARGEST = 8192
"""Elements. With so many, the small commands for values of whole rows take little of the time."""
_SRAM_SHARE = 8
"""A matrix of FP32 takes at most one part in so many, so that all the streams of a command fit."""
_MOST_MERGED = 1024


class Sizes:
    def __init__(self, config: Config, window: Window) -> None:
        self.elements = min(_LARGEST, 1 << (config.sram_bytes // _SRAM_SHARE // 4).bit_length() - 1)
        self.fewest_rows = max(1, config.vector_lanes // 2)
        """Those that the vector unit works on at once."""
        self.depth = self.elements // MAX_BLOCK
        """Of a slab of a product's factors."""
        self._window = window

    def is_full(self, programs: int) -> bool:
        """Whether the window should end, with so many programs in it."""
        needed, capacity = self._members()
        return programs >= capacity or (programs >= needed and self._window.merged >= capacity)

    def is_full_in_loop(self, iterations: int) -> bool:
        """The same within a program, where it costs more, since the kernel's values must then be saved."""
        merged = self._window.merged
        return merged >= _MOST_MERGED or min(iterations, merged) >= self._members()[1]

    def _members(self) -> tuple[int, int]:
        """How many fill the vector unit in a reduction, and how many fill a matrix too."""
        window = self._window
        fitting = (MAX_BLOCK**2 if window.has_product else self.elements) // max(1, window.largest)
        needed = ceil_div(self.fewest_rows, window.fewest_reduced_rows or self.fewest_rows)
        return needed, min(_MOST_MERGED, max(fitting, needed))

    def block(self, rows: int, cols: int) -> tuple[int, int]:
        height = max(1, self.elements // cols // self.fewest_rows) * self.fewest_rows
        height = min(rows, height, MAX_BLOCK if self._window.has_product else height)
        if height * cols <= self.elements:
            return height, cols
        widest = self.elements // height // COLUMN_STEP * COLUMN_STEP
        return height, min(widest, round_up(ceil_div(cols, ceil_div(cols, widest)), MAX_BLOCK))

    def cuts(self, rows: int, cols: int) -> Iterator[tuple[slice, slice]]:
        height, width = self.block(rows, cols)
        for row, col in product(range(0, rows, height), range(0, cols, width)):
            yield slice(row, min(rows, row + height)), slice(col, min(cols, col + width))
