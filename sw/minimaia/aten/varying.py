"""While a program is being saved: the host's usual work on integers, as steps of the device.

The host must not see what depends on the program's inputs. Here such masks and indices are computed in
32-bit integers, which wrap. Any other operator that would read them is refused.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch._ops import OpOverload

from minimaia_hw.spec.formats import Format

from .. import vector as v
from ..graph.steps import Function, Gather, Map, same
from ..vector import Expr
from .buffers import FLOATS, INTEGERS
from .host import contents
from .lowerings.building import Operand, constant, copy, fill, overloads
from .lowerings.indexing import addresses_of, run_length
from .lowerings.products import weight_format
from .session import current
from .values import Value

aten = torch.ops.aten
_WIDE = (torch.int32, torch.int64)
ON_DEVICE: dict[OpOverload, Callable[..., Any]] = {}
"""Lowerings for operands that vary. Each gives NotImplemented if the usual way needs no host."""


def varies(x: Operand | None) -> bool:
    return isinstance(x, Value) and x.buffer in (current().varying or ())


def integers(out: Value, function: Function, *operands: Operand) -> Value:
    """out = function(*operands), which broadcast, and arrive as ints unless they are floats."""
    if any(isinstance(x, int) and not -(2**31) <= x < 2**31 for x in operands):
        current().refuse("an integer is beyond 32 bits")
    inputs = [x.expand(out.shape) if isinstance(x, Value) else x for x in operands]
    values = list(dict.fromkeys(x for x in inputs if isinstance(x, Value)))
    places = [(values.index(x),) if isinstance(x, Value) else x for x in inputs]

    def of_streams(*streams: Expr) -> Expr:
        given = (streams[x[0]] if isinstance(x, tuple) else x for x in places)
        result = v.to_int(function(*(x if isinstance(x, float) else v.to_int(x) for x in given)))
        return v.to_int(result != 0) if is_bool else result

    is_bool = out.dtype is torch.bool
    current().queue(Map(out, [*values], of_streams, out.shape))
    return out


def cast(out: Value, x: Value) -> Value:
    """Into integers. A narrower type would wrap, and a float may be out of range."""
    if x.dtype not in INTEGERS or out.dtype not in (*_WIDE, torch.bool, x.dtype):
        current().refuse(f"the device does not cast {x.dtype} to {out.dtype}")
    return integers(out, same, x)


def _copy(out: Value, x: Value) -> Value:
    return copy(out, x) if out.dtype in FLOATS else cast(out, x)


def _dense(x: Value, shape: Sequence[int]) -> Value:
    """In another shape, with contiguous rows."""
    view = x.view(shape)
    if view is not None and view.has_dense_rows:
        return view
    return _dense(_copy(Value.new(x.shape, x.dtype), x), shape)


def _lowers(names: str, function: Callable[..., Any]) -> None:
    ON_DEVICE.update(dict.fromkeys(overloads(names), function))


def _on_integers(function: Callable[..., Any], out: Value, *operands: Any, **options: Any) -> Any:
    given = [x for operand in operands for x in (operand if isinstance(operand, list | tuple) else [operand])]
    if any(isinstance(x, Value) and x.dtype not in INTEGERS for x in (out, *given)):
        return NotImplemented
    if out.dtype not in (*_WIDE, torch.bool):
        current().refuse(f"the device does not compute in {out.dtype}")
    return function(out, *operands, **options)


def _pointwise(function: Function, out: Value, *operands: Operand, **_: Any) -> Value:
    narrow = {x.dtype for x in operands if isinstance(x, Value)} - {*_WIDE, torch.bool}
    for dtype in narrow:  # PyTorch would wrap a scalar into this type.
        if any(_may_exceed(x, dtype) for x in operands):
            current().refuse(f"a scalar may not fit {dtype}")
    return integers(out, function, *operands)


def _may_exceed(x: Operand, dtype: torch.dtype) -> bool:
    if isinstance(x, Value):
        return not x.rank and x.dtype not in (dtype, torch.bool)
    return isinstance(x, int) and not torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max


def _filled(function: Function, out: Value, *operands: Operand) -> Value:
    """The last operand is the value. As a boolean it is true unless it is zero."""
    *others, value = operands
    return integers(
        out, function, *others, bool(value) if out.dtype is torch.bool and isinstance(value, float) else value
    )


def _add(sign: int, out: Value, a: Operand, b: Operand, alpha: int = 1) -> Value:
    return integers(out, lambda a, b: a + b * (sign * alpha), a, b)


def _invert(out: Value, x: Value) -> Value:
    return integers(out, (lambda x: x == 0) if x.dtype is torch.bool else operator.invert, x)


def _clamp(out: Value, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    bounds = -(2**31) if min is None else min, 2**31 - 1 if max is None else max
    return integers(out, lambda x, low, high: v.minimum(v.maximum(x, low), high), x, *bounds)


def _cat(out: Value, parts: Sequence[Value], dim: int = 0) -> Value:
    start = 0
    for part in (part for part in parts if part.size):
        cast(out.narrow(dim, start, part.shape[dim]), part)
        start += part.shape[dim]
    return out


def _pad(out: Value, x: Value, widths: Sequence[int], value: int = 0) -> Value:
    inner = integers(out, same, value)
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        count = max(0, x.shape[-axis] + min(before, 0) + min(after, 0))
        inner, x = inner.narrow(-axis, max(before, 0), count), x.narrow(-axis, max(-before, 0), count)
    cast(inner, x)
    return out


def _scanned(function: Function, x: Value, dim: int) -> Value:
    """Running results along an axis. Each round takes in those from twice as far back."""
    size = x.shape[dim] if x.rank else 0
    for back in (1 << bit for bit in range(max(size - 1, 0).bit_length())):
        new, rest = Value.new(x.shape, torch.int64), size - back
        cast(new.narrow(dim, 0, back), x.narrow(dim, 0, back))
        integers(new.narrow(dim, back, rest), function, x.narrow(dim, back, rest), x.narrow(dim, 0, rest))
        x = new
    return x


def _reduced(function: Function, x: Value, dims: Sequence[int]) -> Value:
    if not x.size:
        current().refuse("it reduces no integers")
    for dim in dims if x.rank else ():
        x = _scanned(function, x, dim).narrow(dim, x.shape[dim] - 1, 1)
    return x


def _cumsum(out: Value, x: Value, dim: int, **_: Any) -> Value:
    return cast(out, _scanned(operator.add, x, dim))


def _sum(out: Value, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> Value:
    return cast(out, _dense(_reduced(operator.add, x, dims or range(x.rank)), out.shape))


def _argmax(out: Value, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None or not x.rank:
        x, dim = _dense(x, (x.size,)), 0
    size = x.shape[dim]
    places = constant(torch.arange(size, device="cpu").view(-1, *[1] * (x.rank - 1 - dim % x.rank)))
    operands = x, _reduced(v.maximum, x, [dim]), places
    tops = integers(Value.new(x.shape, out.dtype), lambda x, top, at: v.where(x == top, at, size), *operands)
    return cast(out, _dense(_reduced(v.minimum, tops, [dim]), out.shape))


_FUNCTIONS: dict[str, Function] = {
    "abs": abs,
    "bitwise_and.Tensor bitwise_and.Scalar": operator.and_,
    "bitwise_or.Tensor bitwise_or.Scalar": operator.or_,
    "bitwise_xor.Tensor bitwise_xor.Scalar": operator.xor,
    "clone": same,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "maximum clamp_min": v.maximum,
    "minimum clamp_max": v.minimum,
    "mul.Tensor mul.Scalar": operator.mul,
    "neg": operator.neg,
    "where.self": v.where,
    **{f"{x}.Tensor {x}.Scalar": getattr(operator, x) for x in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{names: partial(_pointwise, function) for names, function in _FUNCTIONS.items()},
    "add.Tensor add.Scalar": partial(_add, 1),
    "sub.Tensor sub.Scalar": partial(_add, -1),
    "rsub.Tensor rsub.Scalar": lambda out, a, b, alpha=1: _add(-1, out, b, a, alpha),
    "fill.Scalar fill.Tensor": partial(_filled, lambda _, value: v.to_int(value)),
    "masked_fill.Scalar masked_fill.Tensor": partial(
        _filled, lambda x, mask, value: v.where(mask, v.to_int(value), x)
    ),
    "argmax": _argmax,
    "bitwise_not": _invert,
    "cat": _cat,
    "constant_pad_nd": _pad,
    "zeros_like new_zeros": lambda out, *_, **__: fill(out, 0),
    "ones_like new_ones": lambda out, *_, **__: fill(out, 1),
    "full_like new_full": lambda out, *arguments, **_: fill(out, arguments[-1]),
    "clamp": _clamp,
    "cumsum": _cumsum,
    "sum sum.dim_IntList": _sum,
}
for _names, _function in _ON_INTEGERS.items():
    _lowers(_names, partial(_on_integers, _function))


def _look_up(out: Value, table: Value, ids: Value, weights: Format | None = None) -> Value:
    """Rows of a matrix. DMA checks each index, so a bad one is a fault of the run."""
    row = _dense(ids, (1, ids.size))
    dense = Value.new(out.shape, out.dtype)
    current().queue(Gather(_dense(dense, (ids.size, table.shape[1])), [table, row], weights))
    return dense if dense.strides == out.strides else _copy(out, dense)


def _embedding(out: Value, table: Value, ids: Value, *_: Any, **__: Any) -> Any:
    return _look_up(out, table, ids, weight_format(table, None)) if varies(ids) else NotImplemented


def _index(out: Value, x: Value, indices: Sequence[Value | None]) -> Any:
    if not any(map(varies, indices)):
        return _moved(aten.index.Tensor, out, x, indices)
    given = [index for index in indices if index is not None and index.dtype in _WIDE]
    if len(given) < len(indices):
        current().refuse("the device looks up only the first axes, and only by integers")
    sizes = x.shape[: len(given)]

    def row_of(*places: Expr) -> Expr:
        row, is_inside = v.to_int(0), v.to_int(0) == 0
        for place, size in zip(places, sizes, strict=True):
            place = v.where(place < 0, place + size, place)
            row, is_inside = row * size + place, is_inside & (place >= 0) & (place < size)
        return v.where(is_inside, row, -1)

    rows = integers(Value.new(out.shape[: out.rank - x.rank + len(given)], torch.int64), row_of, *given)
    return _look_up(out, _dense(x, (prod(sizes), prod(x.shape[len(given) :]))), rows)


def _index_select(out: Value, x: Value, dim: int, index: Value) -> Any:
    if not varies(index):
        return _moved(aten.index_select.default, out, x, dim, index)
    order = sorted(range(x.rank), key=lambda axis: axis != dim % x.rank)
    rows = x.permute(order)
    table = _dense(rows, (prod(rows.shape[:1]), prod(rows.shape[1:])))
    picked = _look_up(Value.new(out.permute(order).shape, out.dtype), table, index)
    _copy(out.permute(order), picked)
    return out


def _gather(out: Value, x: Value, dim: int, index: Value, **_: Any) -> Any:
    if not (varies(index) and x.rank == index.rank > 0 and x.size):
        return _moved(aten.gather.default, out, x, dim, index)
    size, stride = x.shape[dim], x.strides[dim]
    starts = constant(
        aten.gather(addresses_of(x), dim, torch.zeros(index.shape, dtype=torch.int64, device="cpu"))
    )

    def address(start: Expr, place: Expr) -> Expr:
        return v.where((place >= 0) & (place < size), start + place * stride, -1)

    addresses = integers(Value.new(index.shape, torch.int64), address, starts, index)
    return _look_up(out, Value(x.buffer, (x.buffer.count, 1), (1, 1)), addresses)


def _moved(op: OpOverload, out: Value, x: Value, *arguments: Any, **options: Any) -> Any:
    """Integers that vary, rearranged in a way that does not."""
    if x.dtype not in INTEGERS:
        return NotImplemented
    if not out.size:
        return out

    def known(item: Any) -> Any:
        is_list = isinstance(item, list | tuple)
        return [*map(known, item)] if is_list else contents(item) if isinstance(item, Value) else item

    addresses = op(addresses_of(x), *known(arguments), **options)
    width = run_length(addresses)
    starts = constant(addresses.reshape(-1, width)[:, 0].clone())
    return _look_up(out, Value(x.buffer, (x.buffer.count - width + 1, width), (1, 1)), starts)


_lowers("embedding", _embedding)
_lowers("index.Tensor _unsafe_index.Tensor", _index)
_lowers("index_select", _index_select)
_lowers("gather", _gather)
for _op in overloads("flip repeat roll"):
    ON_DEVICE[_op] = partial(_moved, _op)
