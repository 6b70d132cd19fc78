"""Sorting, running totals, counting and sampling."""

import math
import operator
from functools import partial
from typing import Any

import torch

from ... import vector as v
from ...graph.scan import Scan
from ...graph.sorting import LONGEST_ROW, Sort, Sorted
from ...kernels.maps.bags import Combine
from ...vector import Expr
from ...vector.functions import log1p
from ...vector.reductions import fold
from ..host import contents
from ..session import UnsupportedError, current
from ..values import Value
from .building import along_rows, check_floating, constant, elementwise, lowers, reshaped
from .reductions import reduce

Pair = tuple[Value, Value]


def _rows(x: Value, dim: int) -> Value:
    return x.swap(dim, -1) if x.rank else x.unsqueeze(0)


def _first(outs: Pair, x: Value, dim: int, descending: bool) -> None:
    """The values in order along `dim` and their indices, as many as the results hold."""
    check_floating(outs[0])
    (values, indices), rows = (_rows(out, dim) for out in outs), _rows(x, dim)
    if rows.shape[-1] > LONGEST_ROW:
        raise UnsupportedError(f"its rows have over {LONGEST_ROW:,} elements")
    current().queue(Sort(values, [rows], indices, descending))
    current().queue(Sorted(indices, [values]))


@lowers("sort sort.stable")
def sort(outs: Pair, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> None:
    _first(outs, x, dim, descending)


@lowers("topk")
def topk(outs: Pair, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> None:
    _first(outs, x, dim, largest)


@lowers("kthvalue")
def kthvalue(outs: Pair, x: Value, k: int, dim: int = -1, keepdim: bool = False) -> None:
    rows = (
        x.permute(sorted(range(x.rank), key=lambda axis: axis == dim % x.rank)) if x.rank else x.unsqueeze(0)
    )
    values, indices = (Value.new((*rows.shape[:-1], k), out.dtype) for out in outs)
    _first((values, indices), rows, -1, False)
    for out, own in zip(outs, (values, indices), strict=True):
        elementwise(reshaped(out, rows.shape[:-1]), operator.pos, own.select(-1, k - 1))


def _scan(combine: Combine, out: Value, x: Value, dim: int, dtype: Any = None) -> Value:
    if out.dtype is not torch.int32:
        check_floating(out)
    if x.dtype != out.dtype:
        x = elementwise(Value.new(x.shape, out.dtype), v.to_float, x)
    current().queue(Scan(_rows(out, dim), [_rows(x, dim)], combine))
    return out


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    return v.where(a == b, a + math.log(2), v.maximum(a, b) + log1p(v.exp(-abs(a - b))))


lowers("cumsum")(partial(_scan, operator.add))
lowers("cumprod")(partial(_scan, operator.mul))
lowers("logcumsumexp _logcumsumexp")(partial(_scan, _log_add_exp))


def _extremes(combine: Combine, outs: Pair, x: Value, dim: int) -> None:
    """The index is that of the last element which was the extreme so far, or NaN."""
    best, rows = _rows(_scan(combine, outs[0], x, dim), dim), _rows(x, dim)
    places = constant(torch.arange(rows.shape[-1], device="cpu"))
    hits = elementwise(
        Value.new(rows.shape), lambda x, best, i: ((x == best) | (x != x)) * i, rows, best, places
    )
    elementwise(_rows(outs[1], dim), v.to_int, _scan(v.maximum, Value.new(rows.shape), hits, -1))


lowers("cummax")(partial(_extremes, v.maximum))
lowers("cummin")(partial(_extremes, v.minimum))


@lowers("prod prod.dim_int")
def prod(out: Value, x: Value, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> None:
    reduce(out, lambda row, _: fold(row, operator.mul, 1.0), x, dim, 1)


def _counted(out: Value, condition: Any, rows: Value, *others: Value | float) -> None:
    """For each element of `out`, how many of its row meet the condition."""
    shape = (*out.shape, rows.shape[-1])
    along_rows(out.unsqueeze(-1), lambda *x: v.sum(condition(*x)), shape, rows, *others)


@lowers("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    out: Value, sequence: Value, x: Any, right: bool = False, side: Any = None, **_: Any
) -> None:
    """The count of smaller elements does not depend on their order, so it needs no sorter."""
    if not sequence.size:
        raise UnsupportedError("its sequence is empty")
    before = operator.le if right or side == "right" else operator.lt
    x = x.unsqueeze(-1) if isinstance(x, Value) else x
    rows = sequence.unsqueeze(-2) if sequence.rank > 1 else sequence
    _counted(out, lambda row, x: before(row, x) | (x != x), rows, x)


@lowers("bucketize.Tensor")
def bucketize(out: Value, x: Value, boundaries: Value, **options: Any) -> None:
    searchsorted(out, boundaries, x, **options)


@lowers("histc", allocates=True)
def histc(x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    if not (x.size and bins > 0 and -math.inf < min < max < math.inf):
        raise UnsupportedError("it is empty, or its range is not given")

    def bin_of(x: Expr) -> Expr:
        return v.where(
            (x >= min) & (x <= max), v.minimum(v.to_int((x - min) * bins / (max - min)), bins - 1), -1
        )

    places, out = elementwise(Value.new(x.shape), bin_of, x), Value.new([bins], x.dtype)
    _counted(
        out, operator.eq, reshaped(places, [x.size]), constant(torch.arange(bins, device="cpu")[:, None])
    )
    return out


@lowers("multinomial", allocates=True)
def multinomial(x: Value, count: int, replacement: bool = False, generator: Any = None) -> Value:
    """The host draws the random numbers. Without replacement, they are those that the CPU's kernel draws."""
    if x.rank not in (1, 2) or not x.size or count < 1 or (count > x.shape[-1] and not replacement):
        raise RuntimeError(f"multinomial cannot draw {count} from probabilities of shape {list(x.shape)}")
    valid = Value.new((*x.shape[:-1], 1), torch.bool)
    valid.buffer.is_held = lambda: True
    along_rows(valid, lambda p: (v.min(p) >= 0) & (v.max(p) < math.inf) & (v.max(p) > 0), x.shape, x)
    if not contents(valid).all():
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0, or only zeros")
    out = Value.new((*x.shape[:-1], count), torch.int64)
    if replacement and count > 1:
        sums = _scan(operator.add, Value.new(x.shape), x, -1).unsqueeze(-2)
        shares = constant(torch.rand((*out.shape, 1), generator=generator, dtype=torch.float32, device="cpu"))
        total, shape = sums.narrow(-1, x.shape[-1] - 1, 1), (*out.shape, x.shape[-1])
        along_rows(out.unsqueeze(-1), _first_past, shape, sums, x.unsqueeze(-2), total, shares)
        return out
    drawn = torch.empty(x.shape, dtype=x.dtype, device="cpu").exponential_(generator=generator)
    # FP16 rounds one in 2**25 to zero, and 0 / 0 would put a column with no weight first.
    waits = constant(drawn.float().where(drawn > 0, 2.0**-25))
    _first((Value.new(out.shape), out), elementwise(Value.new(x.shape), operator.truediv, x, waits), -1, True)
    return out


def _first_past(sums: Expr, weights: Expr, total: Expr, share: Expr) -> Expr:
    """The first column with any weight whose running sum exceeds that share of the total."""
    return v.argmax(v.to_float(weights > 0) + ((weights > 0) & (sums > total * share)))
