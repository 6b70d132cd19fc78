"""Running totals along rows of any length: within blocks, and then over the blocks' own totals."""

from dataclasses import dataclass

from minimaia_hw.spec.formats import F32, I32

from ..encoding.functions import kernel_for
from ..kernels.maps.bags import Combine
from ..kernels.maps.copies import convert
from ..kernels.maps.elementwise import map_elements
from ..kernels.maps.scan import LONGEST, scan
from ..runtime import Tensor, run_kernel, temporary
from .steps import Step


def scan_rows(name: str, out: Tensor, x: Tensor, combine: Combine) -> None:
    """Both are `i32`, or both floats that are not MX."""
    if not out.view.size:
        return
    wide = I32 if x.view.format is I32 else F32
    kernel, (*rows, count) = kernel_for(combine, [wide] * 2), x.shape
    if count <= LONGEST:
        run_kernel(name, scan, out, x, kernel)
        return
    blocks, end = count // LONGEST, count // LONGEST * LONGEST
    local, totals = (temporary(x.runtime, (*rows, size), wide) for size in (count, blocks))

    def in_blocks(own: Tensor) -> Tensor:
        return own[..., :end].reshape(*rows, blocks, LONGEST)

    run_kernel(name, scan, in_blocks(local), in_blocks(x), kernel)
    scan_rows(name, local[..., end:], x[..., end:], combine)
    scan_rows(name, totals, local[..., LONGEST - 1 :: LONGEST], combine)
    run_kernel(name, convert, out[..., :LONGEST], local[..., :LONGEST])
    later = (in_blocks(own)[..., 1:, :] for own in (out, local))
    run_kernel(name, map_elements, (next(later),), kernel, totals[..., :-1, None], next(later))
    run_kernel(name, map_elements, (out[..., end:],), kernel, totals[..., -1:], local[..., end:])


@dataclass(eq=False)
class Scan(Step):
    combine: Combine

    def run(self, out: Tensor, operands: list[Tensor], *, follows: bool) -> None:
        scan_rows(self.name, out, operands[0], self.combine)
