"""Writes by index that accumulate, and bags of embeddings. The host works out which rows meet."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from minimaia_hw.spec.formats import Format

from ... import vector as v
from ...graph.bags import Bags, Indices, in_parts, laid_out, too_large
from ...kernels.maps.bags import Combine
from ..host import contents
from ..session import UnsupportedError, current
from ..values import Value
from .building import along_rows, check_floating, constant, copy, elementwise, fill, lowers, reshaped
from .indexing import addresses_of, check_rows, index_put, run_length
from .products import weight_format

aten = torch.ops.aten
_SUM, _MEAN, _MAX = range(3)
_COMBINES: dict[str, Combine] = {"prod": operator.mul, "amax": v.maximum, "amin": v.minimum}
_COMBINES |= {"sum": operator.add, "mean": operator.add, "add": operator.add, "multiply": operator.mul}


def combine_rows(
    out: Value,
    table: Value,
    sources: Indices,
    targets: Indices,
    combine: Combine = operator.add,
    base: Value | None = None,
    weights: Format | None = None,
    sizes: Indices | None = None,
) -> None:
    """Each row of `out` that is a target combines its rows of the table.

    It starts from its own row of `base`, or else is divided at the end by its own of the `sizes`.
    """
    if not len(targets) or not out.size:
        return
    if (large := too_large(targets)).any():
        parts, owners = in_parts(targets[large])
        partial = Value.new((len(owners), out.shape[1]))
        combine_rows(partial, table, sources[large], parts, combine, None, weights)
        combine_rows(out, table, sources[~large], targets[~large], combine, base, weights, sizes)
        combine_rows(out, partial, np.arange(len(owners)), owners, combine, base, None, sizes)
        return
    ids, counts = laid_out(sources, targets)
    third = base if sizes is None else constant(torch.from_numpy(1 / sizes[ids[0], None]).float())
    inputs = [table, constant(torch.from_numpy(ids)), *([third] if third else [])]
    current().queue(Bags(out, [*inputs], weights, counts=counts, combine=combine, scales=sizes is not None))


def _scattered(
    x: Value, pick: Callable[[torch.Tensor], torch.Tensor], source: Value, how: str, include_self: bool = True
) -> Value:
    """`pick` takes from a tensor like x the elements that those of `source` go to."""
    check_floating(x)
    if how not in _COMBINES:
        raise RuntimeError(f"the reduction must be sum, prod, mean, amax or amin, not {how!r}")
    if source.dtype != x.dtype:
        raise RuntimeError(f"the source must have the target's dtype, {x.dtype}, not {source.dtype}")
    targets = pick(addresses_of(out := Value.new(x.shape, x.dtype)))
    sources = addresses_of(source).expand(targets.shape)
    x = x if x.strides == out.strides else copy(Value.new(x.shape, x.dtype), x)
    is_mean = how == "mean"
    sums = copy(Value.new(x.shape) if is_mean else out, x)
    if targets.numel():
        width = run_length(sources, targets, aligned=True)
        table = Value(source.buffer, (source.buffer.count - width + 1, width), (1, 1))
        rows, base = (
            Value(own.buffer, (out.size // width, width), (width, 1), own.offset) for own in (sums, x)
        )
        firsts = (own.reshape(-1, width)[:, 0].numpy() for own in (sources, targets // width))
        combine_rows(rows, table, next(firsts), next(firsts), _COMBINES[how], base if include_self else None)
    if is_mean:
        counts = (targets.flatten().bincount(minlength=out.size) + include_self).clamp(min=1)
        elementwise(out, operator.truediv, sums, constant(counts.view(out.shape)))
    return out


@lowers("index_reduce", allocates=True)
def index_reduce(
    x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool = True
) -> Value:
    known = contents(index)

    def pick(addresses: torch.Tensor) -> torch.Tensor:
        picked = addresses.index_select(dim, known)
        if picked.shape != source.shape:
            raise RuntimeError(f"the source must have shape {list(picked.shape)}, not {list(source.shape)}")
        return picked

    return _scattered(x, pick, source, how, include_self)


@lowers("index_add", allocates=True)
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    contents(index)
    if alpha != 1:
        source = elementwise(Value.new(source.shape, source.dtype), operator.mul, source, alpha)
    return index_reduce(x, dim, index, source, "sum")


@lowers("scatter_add scatter_reduce.two scatter.reduce scatter.value_reduce", allocates=True)
def scatter_reduce(
    x: Value, dim: int, index: Value, source: Any, reduce: str = "sum", include_self: bool = True
) -> Value:
    known = contents(index)
    if not isinstance(source, Value):
        source = fill(Value.new((), x.dtype), source).expand(index.shape)
    if index.size and (source.rank != index.rank or any(map(operator.lt, source.shape, index.shape))):
        if max(source.rank, index.rank) > 1 or source.size < index.size:
            raise RuntimeError(
                f"an index of shape {list(index.shape)} exceeds a source of {list(source.shape)}"
            )
        source = reshaped(source, [source.size])
    strides = (*source.strides, *[0] * index.rank)[: index.rank]
    part = Value(source.buffer, index.shape, strides, source.offset)
    return _scattered(x, lambda addresses: addresses.gather(dim, known), part, reduce, include_self)


@lowers("index_put _index_put_impl _unsafe_index_put", allocates=True)
def put(x: Value, indices: Any, values: Value, accumulate: bool = False, unsafe: bool = False) -> Value:
    if not accumulate:
        return index_put(x, indices, values)
    known = [index and contents(index) for index in indices]
    return _scattered(x, lambda addresses: aten.index.Tensor(addresses, known), values, "sum")


@lowers("embedding_dense_backward")
def embedding_backward(
    out: Value, gradient: Value, ids: Value, count: int, padding: int, by_frequency: bool
) -> None:
    check_rows(targets := contents(ids).flatten(), count)
    rows = reshaped(gradient, (ids.size, out.shape[1]))
    if by_frequency:
        rows = elementwise(
            Value.new(rows.shape), operator.truediv, rows, constant(targets.bincount()[targets, None])
        )
    (sources,) = np.nonzero(targets.numpy() != padding)
    combine_rows(fill(out, 0), rows, sources, targets.numpy()[sources])


def _bags_of(
    ids: torch.Tensor, offsets: torch.Tensor, count: int, padding: int
) -> tuple[torch.Tensor, Indices]:
    """The bag of each id, and the places of those that count."""
    if len(offsets) and (offsets[0] != 0 or (offsets.diff() < 0).any() or offsets[-1] > len(ids)):
        raise RuntimeError(f"the offsets of the bags must rise from 0 to at most the {len(ids)} indices")
    bags = torch.searchsorted(offsets.contiguous(), torch.arange(len(ids), device="cpu"), right=True) - 1
    return bags, np.flatnonzero(((ids != padding) & (bags >= 0) & (bags < count)).numpy())


@lowers("_embedding_bag _embedding_bag_forward_only", allocates=True)
def embedding_bag(
    table: Value,
    ids: Value,
    offsets: Value,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    factors: Value | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Value, ...]:
    """Its other results are for the gradient: each id's bag, the bags' sizes, and where the maxima are."""
    known, starts, count = contents(ids), contents(offsets), offsets.size - has_last_offset
    if known.dim() != 1 or table.rank != 2 or count < 0:
        raise UnsupportedError("its operands have other shapes than `embedding_bag` gives them")
    check_rows(known, table.shape[0])
    bags, places = _bags_of(known, starts, count, padding)
    sources, targets, weights = known.numpy()[places], bags.numpy()[places], weight_format(table, None)
    sizes, out = bags[places].bincount(minlength=count), Value.new((count, table.shape[1]), table.dtype)
    looked_up = table
    if factors is not None:
        looked_up = Value.new((ids.size, table.shape[1]))
        combine_rows(looked_up, table, known.numpy(), np.arange(ids.size), weights=weights)
        looked_up = elementwise(Value.new(looked_up.shape), operator.mul, looked_up, factors.unsqueeze(1))
        sources, weights = places, None
    if not sizes.all():
        fill(out, 0)
    combine, divisors = v.maximum if mode == _MAX else operator.add, sizes.numpy() if mode == _MEAN else None
    combine_rows(out, looked_up, sources, targets, combine, None, weights, divisors)
    chosen = Value.of_host(torch.zeros(out.shape if mode == _MAX else count, dtype=ids.dtype, device="cpu"))
    if mode == _MAX and len(places):
        chosen = _first_maxima(table, out, sources, targets, ids.dtype, weights)
    return out, Value.of_host(bags.to(ids.dtype)), Value.of_host(sizes.to(ids.dtype)), chosen


def _first_maxima(
    table: Value,
    maxima: Value,
    sources: Indices,
    targets: Indices,
    dtype: torch.dtype,
    weights: Format | None,
) -> Value:
    """The row of the table that gave each element. If nothing reads this, none of it runs."""
    each, shape = np.arange(len(sources)), (len(sources), table.shape[1])
    combine_rows(rows := Value.new(shape), table, sources, each, weights=weights)
    combine_rows(tops := Value.new(shape), maxima, targets, each)
    ids = constant(torch.from_numpy(sources)[:, None])
    hits = elementwise(
        Value.new(shape), lambda x, top, i: v.where((x == top) | (x != x), i, -1.0), rows, tops, ids
    )
    combine_rows(first := fill(Value.new(maxima.shape), 0), hits, each, targets, _earlier)
    return elementwise(Value.new(maxima.shape, dtype), v.to_int, first)


def _earlier(a: v.Expr, b: v.Expr) -> v.Expr:
    return v.where(a < 0, b, a)


@lowers("_embedding_bag_backward", allocates=True)
def embedding_bag_backward(
    gradient: Value,
    ids: Value,
    offsets: Value,
    _: Value,
    sizes: Value,
    chosen: Value,
    count: int,
    *options: Any,
) -> Value:
    (by_frequency, mode, sparse, factors), padding = options[:4], [*options, -1][4]
    if sparse or by_frequency:
        raise UnsupportedError("its gradient is sparse, or scaled by frequency")
    known, starts, sizes_known, rows = (contents(x) for x in (ids, offsets, sizes, chosen))
    bags, places = _bags_of(known, starts, gradient.shape[0], padding)
    out = fill(Value.new((count, gradient.shape[1]), gradient.dtype), 0)
    sizes_known = sizes_known[: gradient.shape[0], None]
    if mode == _MAX:
        gradient = elementwise(
            Value.new(gradient.shape, out.dtype), v.where, constant(sizes_known > 0), gradient, 0
        )
        return _scattered(out, lambda addresses: addresses.gather(0, rows.long()), gradient, "sum")
    sources = bags.numpy()[places]
    if mode == _MEAN:
        gradient = elementwise(
            Value.new(gradient.shape), operator.truediv, gradient, constant(sizes_known.clone())
        )
    if factors is not None:
        combine_rows(each := fill(Value.new((ids.size, out.shape[1])), 0), gradient, sources, places)
        gradient, sources = (
            elementwise(Value.new(each.shape), operator.mul, each, factors.unsqueeze(1)),
            places,
        )
    combine_rows(out, gradient, sources, known.numpy()[places])
    return out


@lowers("_embedding_bag_per_sample_weights_backward", allocates=True)
def factors_backward(
    gradient: Value, table: Value, ids: Value, offsets: Value, _: Value, mode: int, padding: int = -1
) -> Value:
    """For each id, the dot product of its row of the table and its bag's gradient."""
    known, starts = contents(ids), contents(offsets)
    check_rows(known, table.shape[0])
    bags, places = _bags_of(known, starts, gradient.shape[0], padding)
    shape, out = (ids.size, table.shape[1]), Value.new([ids.size], gradient.dtype)
    if not table.size:
        return fill(out, 0)
    rows, gradients = (fill(Value.new(shape), 0) for _ in range(2))
    combine_rows(rows, table, known.numpy()[places], places, weights=weight_format(table, None))
    combine_rows(gradients, gradient, bags.numpy()[places], places)
    along_rows(out.unsqueeze(1), lambda a, b: v.sum(a * b), shape, rows, gradients)
    return out
