"""Checks the buffers of an explicit vector call, and presents them as matrices."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import I32, STREAM_FORMATS
from minimaia_hw.spec.isa import Source

from ..base.view import View, share_bytes
from ..encoding.vector import MAX_COUNT
from ..vector.passes import Plan


def calls(
    plan: Plan, outputs: Sequence[View], inputs: Sequence[View]
) -> tuple[tuple[int, int], list[list[View]]]:
    """The rows and columns, and the inputs and outputs for each index of the axes before those two."""
    if Source.SCALAR in plan.sources:
        raise ShapeError("nothing sets scalar() in a program: let the function close over the number")
    if len(outputs) != len(plan.outputs):
        raise ShapeError(f"the function gives {len(plan.outputs)} results, for {len(outputs)} buffers")
    for view in (*outputs, *inputs):
        if view.format not in STREAM_FORMATS:
            raise ShapeError(f"the vector unit takes f32, bf16 and i32, not {view.format.name}")
        if not view.has_dense_rows:
            raise ShapeError("the vector unit needs the elements of each row to be contiguous")

    results = list(zip(outputs, plan.outputs, strict=True))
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
    _check_overlap(plan, targets, inputs)

    *batch, rows, cols = (1, 1, *shape)
    # Larger calls take several commands, and these functions would show the cuts.
    if (rows > MAX_COUNT and Source.ROW in plan.sources) or (cols > MAX_COUNT and plan.by_rows):
        raise ShapeError(
            f"a function that reduces rows or reads positions covers at most {MAX_COUNT} rows and columns, "
            f"not {rows} by {cols}"
        )
    views = [view.broadcast((*batch, *(1, 1, *view.shape)[-2:])) for view in (*inputs, *targets)]
    indices = product(*map(range, batch)) if rows and cols else ()
    return (rows, cols), [[view.pick(index) for view in views] for index in indices]


def _check_overlap(plan: Plan, outputs: Sequence[View], inputs: Sequence[View]) -> None:
    """The unit reads ahead of its writes, so only an exact overlay gives the same result everywhere."""
    for index, (output, result) in enumerate(zip(outputs, plan.outputs, strict=True)):
        # A per-row result may be written by an early pass, while later ones still read the input.
        in_place = len(plan.passes) == 1 or not result.per_row
        others = [view for view in inputs if not (in_place and _walk(view) == _walk(output))]
        if any(share_bytes(output, view) for view in (*others, *outputs[:index])):
            raise ShapeError(
                f"output {index} overlaps another buffer of the call, which leaves the result undefined: "
                "give it a buffer of its own"
            )


def _walk(view: View) -> tuple[int, dict[int, tuple[int, int]]]:
    """The start, and the axes that move, numbered from the last as broadcasting aligns them."""
    axes = enumerate(zip(view.shape[::-1], view.strides[::-1], strict=True))
    return view.address, {axis: (size, stride) for axis, (size, stride) in axes if size > 1}
