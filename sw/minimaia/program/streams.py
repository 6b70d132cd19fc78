"""Checks the buffers of an explicit vector call, and presents them as matrices."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import I32

from ..lowering.vector import check_size
from ..vector import Kernel
from ..view import View

Call = tuple[list[View], list[View], int, int]
"""Outputs, inputs, rows and columns."""


def calls(kernel: Kernel, outputs: Sequence[View], inputs: Sequence[View]) -> list[Call]:
    """One call for each index of the axes before the last two."""
    if len(outputs) != len(kernel.outputs):
        raise ShapeError(f"the function gives {len(kernel.outputs)} results, for {len(outputs)} buffers")
    for view in (*outputs, *inputs):
        if view.format.is_mx:
            raise ShapeError(f"the vector unit takes f32, bf16 and i32, not {view.format.name}")
        if not view.has_dense_rows:
            raise ShapeError("the vector unit needs the elements of each row to be contiguous")

    results = list(zip(outputs, kernel.outputs, strict=True))
    shapes = [view.shape for view in inputs] + [view.shape for view, result in results if not result.per_row]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"the shapes {', '.join(map(str, shapes))} do not broadcast") from None
    targets = []
    for view, result in results:
        if (result.kind == "int") != (view.format is I32):
            raise ShapeError(
                f"the function gives {result.kind}, which a buffer of {view.format.name} cannot take"
            )
        if result.per_row and view.shape == shape[:-1]:
            view = View(view.address, (*view.shape, 1), (*view.strides, 0), view.format)
        wanted = (*shape[:-1], 1) if result.per_row else shape
        if view.shape != wanted:
            raise ShapeError(f"a result has shape {wanted}, and its buffer {view.shape}")
        targets.append(view)

    *batch, rows, cols = (1, 1, *shape)
    check_size(kernel, rows, cols)

    def matrix(view: View, index: tuple[int, ...]) -> View:
        return view.broadcast((*batch, *(1, 1, *view.shape)[-2:])).pick(index)

    return [
        ([matrix(view, index) for view in targets], [matrix(view, index) for view in inputs], rows, cols)
        for index in product(*map(range, batch))
        if rows and cols
    ]
