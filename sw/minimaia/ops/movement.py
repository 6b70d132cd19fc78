"""Ops that change where and how elements are stored, not what they are."""

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import BF16, I32

from .. import vector
from ..kernels.elementwise import copy, map_elements
from ..lowering.vector import kernel_for
from ..tensor import Tensor, empty
from ..view import parse_format
from .checks import check_tensors, scheduled


def cast(x: Tensor, format: str) -> Tensor:
    """A contiguous copy in `format`. Floats round to nearest even, or toward zero into "i32"."""
    check_tensors("cast", [x])
    return _convert("cast", x, format)


def transpose(x: Tensor, axis0: int = -2, axis1: int = -1, *, format: str | None = None) -> Tensor:
    """A contiguous copy with two axes swapped. The format is "f32" by default, or "i32" if `x` is."""
    check_tensors("transpose", [x])
    for axis in (axis0, axis1):
        if not hasattr(axis, "__index__") or not -len(x.shape) <= axis < len(x.shape):
            raise ShapeError(f"transpose cannot swap axis {axis!r} of shape {x.shape}")
    if format is None:
        format = "i32" if x.view.format is I32 else "f32"
    parse_format(format)
    return _convert("transpose", swapped("transpose", x, axis0, axis1), format)


def swapped(name: str, x: Tensor, axis0: int = -2, axis1: int = -1) -> Tensor:
    """A view with two axes swapped. MX blocks cannot leave the last axis, so they are decoded first."""
    last = len(x.shape) - 1
    if x.view.format.is_mx and (axis0 % len(x.shape) == last) != (axis1 % len(x.shape) == last):
        x = _convert(name, x, BF16.name)
    return Tensor(x.runtime, x.storage, x.view.swap(axis0, axis1))


def _convert(name: str, x: Tensor, format: str) -> Tensor:
    source, target = x.view.format, parse_format(format)
    result = empty(x.runtime, x.shape, target)
    with scheduled(name, result, [x]) as tile:
        if source is target or ((source.is_mx or target.is_mx) and I32 not in (source, target)):
            copy(tile, result.view, x.view)
        else:
            kernel = kernel_for(vector.to_int if target is I32 else vector.to_float, [source])
            map_elements(tile, kernel, [result.view], [x.view])
    return result
