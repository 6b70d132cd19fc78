"""Reductions, scans and histograms."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from ..dataflow import functions as f
from ..dataflow.arrays import Array
from ..dataflow.graph import Graph
from ..dataflow.nodes import Operand, Value
from ..ttir import Operation
from .blocks import broadcast, reshape, select, take
from .conversions import conversion, rounded
from .floats import EXACT
from .integers import compute
from .scalars import INT
from .scope import Scope, runs

Combine = Callable[[Sequence[Operand]], Sequence[Operand]]
"""From the operands on the left and then those on the right, to as many results as either."""

_ALONG_ROWS = {
    "arith.addf": f.ADD,
    "arith.mulf": f.MULTIPLY,
    **{name: function for name, function in EXACT.items() if function in f.IDENTITIES},
    "arith.addi": f.INTEGER_ADD,
    "arith.maxsi": f.INTEGER_MAXIMUM,
    "arith.minsi": f.INTEGER_MINIMUM,
    "arith.andi": f.AND,
    "arith.ori": f.OR,
    "arith.xori": f.XOR,
}


def scanned(
    graph: Graph, values: Sequence[Operand], combine: Combine, axis: int, ranks: Array, step: int = 1
) -> Sequence[Operand]:
    """Hillis and Steele's scan. `ranks` counts the elements before each, which lie `step` apart."""
    distance, places = 1, np.arange(len(ranks))
    while distance <= ranks.max():
        has_earlier = (ranks >= distance).reshape(-1, *(1,) * (len(values[0].shape) - 1 - axis))
        sources = np.clip(places - distance * step, 0, len(ranks) - 1)
        sums = combine([*(take(graph, x, sources, axis) for x in values), *values])
        values = [select(graph, has_earlier, new, old) for new, old in zip(sums, values, strict=True)]
        distance *= 2
    return values


def _halved(graph: Graph, values: Sequence[Operand], combine: Combine, axis: int) -> list[Operand]:
    while half := values[0].shape[axis] // 2:
        sums = combine(
            [take(graph, x, part, axis) for part in (slice(half), slice(half, None)) for x in values]
        )
        shape = (*values[0].shape[:axis], half, *values[0].shape[axis + 1 :])
        values = [broadcast(graph, x, shape) for x in sums]
    return [take(graph, x, 0, axis) for x in values]


@runs("tt.reduce")
def _reduce(scope: Scope, op: Operation, *values: Operand) -> list[Operand]:
    graph, axis, (x, *_), (body, *_) = scope.graph, int(op.attributes["axis"]), values, op.regions[0]
    only, *rest = body.operations
    is_plain = len(rest) == len(values) == 1 and sorted(only.operands) == sorted(body.arguments)
    function = _ALONG_ROWS.get(only.name) if is_plain and rest[0].operands == only.results else None
    is_rows = x.shape[axis] > 1 == prod(x.shape[axis + 1 :])
    if function and is_rows and (x.dtype.kind == "f" or (isinstance(x, Value) and x.dtype == INT)):
        if function is f.ADD and scope.fuses and isinstance(x, Value) and x.factors:
            function, x = f.ADD_PRODUCTS, graph.map(f.MULTIPLY, x.dtype, *x.factors)
        result = graph.reduce(function, graph.value(reshape(graph, x, x.shape[: axis + 1])))
        total = reshape(graph, result, x.shape[:axis] + x.shape[axis + 1 :])
        return [rounded(graph, total, only.types[-1].scalar) if function in (f.ADD, f.MULTIPLY) else total]
    return _halved(graph, values, lambda operands: scope.apply(op.regions[0], operands), axis)


@runs("tt.scan")
def _scan(scope: Scope, op: Operation, *values: Operand) -> list[Operand]:
    axis, step = int(op.attributes["axis"]), -1 if op.attributes["reverse"] == "true" else 1
    ranks = np.arange(values[0].shape[axis])[::step]
    return list(scanned(scope.graph, values, lambda x: scope.apply(op.regions[0], x), axis, ranks, step))


@runs("tt.map_elementwise")
def _map(scope: Scope, op: Operation, *values: Operand) -> list[Operand]:
    """Its function takes `pack` neighbours of each operand, and gives as many of each result."""
    graph, pack, shape = scope.graph, int(op.attributes["pack"]), values[0].shape
    packs = [reshape(graph, x, (-1, pack) if pack > 1 else (*shape, 1)) for x in values]
    parts = scope.apply(op.regions[0], [take(graph, x, lane, -1) for x in packs for lane in range(pack)])
    results = []
    for first in range(0, len(parts), pack):
        lanes = [graph.rearranged(x, lambda array: array[..., None]) for x in parts[first : first + pack]]
        result = lanes[0]
        for lane in range(1, pack):
            result = select(graph, np.arange(pack) == lane, lanes[lane], result)
        results.append(reshape(graph, broadcast(graph, result, packs[0].shape), shape))
    return results


@runs("tt.histogram")
def _histogram(scope: Scope, op: Operation, x: Operand, mask: Operand | None = None) -> Operand:
    graph, bins = scope.graph, np.arange(op.types[-1].shape[0])
    if x.dtype != INT:
        x = graph.map(conversion("extui", 8 * x.dtype.itemsize, 32), INT, x)
    hits = compute(graph, "eq", x, bins.astype(INT)[:, None])
    hits = hits if mask is None else compute(graph, "andi", hits, mask)
    counts = graph.map(conversion("extui", 1, 32), INT, hits)
    return graph.reduce(f.INTEGER_ADD, graph.value(broadcast(graph, counts, (len(bins), *x.shape))))
