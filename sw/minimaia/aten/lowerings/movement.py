"""Operators that fill, copy and join."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import vector as v
from ..values import Value
from .building import Operand, constant, copy, elementwise, fill, lowers


@lowers("zeros zeros_like new_zeros zero")
def zeros(out: Value, *_: Any, **__: Any) -> None:
    fill(out, 0)


@lowers("ones ones_like new_ones")
def ones(out: Value, *_: Any, **__: Any) -> None:
    fill(out, 1)


@lowers("full full_like new_full scalar_tensor fill.Scalar fill.Tensor")
def full(out: Value, *arguments: Any, **_: Any) -> None:
    fill(out, arguments[-1])


@lowers("arange arange.start arange.start_step")
def arange(out: Value, *bounds: float, **_: Any) -> None:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    elementwise(out, lambda i: v.fma(i, step, start), constant(torch.arange(out.size, device="cpu")))


@lowers("clone lift_fresh_copy")
def clone(out: Value, x: Value, **_: Any) -> None:
    copy(out, x)


@lowers("copy")
def copy_over(out: Value, x: Value, source: Operand, non_blocking: bool = False) -> None:
    copy(out, source) if isinstance(source, Value) else fill(out, source)


@lowers("cat")
def cat(out: Value, parts: Sequence[Value], dim: int = 0) -> None:
    start = 0
    for part in parts:
        if part.size:
            copy(out.narrow(dim, start, part.shape[dim]), part)
            start += part.shape[dim]


@lowers("repeat")
def repeat(out: Value, x: Value, repeats: Sequence[int]) -> None:
    x = x.expand((1,) * (len(repeats) - x.rank) + x.shape)
    for axis in reversed(range(len(repeats))):
        size = x.shape[axis]
        out = out.narrow(axis, 0, size).unsqueeze(axis, repeats[axis], out.strides[axis] * size)
        x = x.unsqueeze(axis)
    copy(out, x)


@lowers("constant_pad_nd")
def pad(out: Value, x: Value, widths: Sequence[int], value: float = 0) -> None:
    """`widths` are before and after the last axis, then the one before it, and so on."""
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        size, cut = out.shape[-axis], max(0, -before)
        start = min(max(0, before), size)
        count = max(0, size - start - max(0, after))
        fill(out.narrow(-axis, 0, start), value)
        fill(out.narrow(-axis, start + count, size - start - count), value)
        out, x = out.narrow(-axis, start, count), x.narrow(-axis, cut, count)
    copy(out, x)


@lowers("slice_scatter")
def slice_scatter(
    out: Value, x: Value, source: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> None:
    picked = range(out.shape[dim])[start:end:step]
    copy(copy(out, x).narrow(dim, picked.start, len(picked), step), source)


@lowers("select_scatter")
def select_scatter(out: Value, x: Value, source: Value, dim: int, index: int) -> None:
    copy(copy(out, x).select(dim, index % out.shape[dim]), source)
