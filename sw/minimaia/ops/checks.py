"""What every op does before its kernel runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import I32, Format

from ..scheduler import Workspace
from ..tensor import Tensor
from ..view import Shape, parse_format


def check_tensors(name: str, operands: Sequence[object]) -> None:
    for operand in operands:
        if not isinstance(operand, Tensor):
            kind = type(operand).__name__
            raise ShapeError(f"{name} takes tensors, not {kind}: copy data to the device with dev.tensor()")
    if len({operand.runtime for operand in operands if isinstance(operand, Tensor)}) > 1:
        raise ShapeError(f"the operands of {name} are on different devices")


def float_format(name: str, format: str) -> Format:
    parsed = parse_format(format)
    if parsed is I32:
        raise ShapeError(f"the result of {name} is floating, so its format cannot be i32: cast it afterwards")
    return parsed


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))}") from None


@contextmanager
def scheduled(name: str, result: Tensor, inputs: Sequence[Tensor]) -> Iterator[Workspace]:
    """The tile on which to queue the work that writes `result`."""
    with result.runtime.operation(name, [tensor.storage for tensor in inputs], result.storage) as tiles:
        yield tiles[0]
