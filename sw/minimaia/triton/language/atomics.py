"""Atomics. Programs take effect in order, so each is a load and a store, and no lock is contested."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minimaia_hw.spec.errors import Error

from ..dataflow import functions as f
from ..dataflow.arrays import Array
from ..dataflow.nodes import Operand
from ..ttir import Operation
from .access import described, load, steering, store
from .blocks import reshape, select, take
from .conversions import bitcast, rounded
from .integers import compute
from .pointers import Descriptor
from .reductions import scanned
from .scalars import FLOAT, SCALARS
from .scope import Scope, runs

_ON_INTEGERS = {"add": "addi", "and": "andi", "or": "ori", "xor": "xori"}
_ON_INTEGERS |= {"max": "maxsi", "min": "minsi", "umax": "maxui", "umin": "minui"}
_ON_FLOATS = {"add": f.ADD, "fadd": f.ADD, "max": f.MAXIMUM_NUMBER, "min": f.MINIMUM_NUMBER}


def _update(
    scope: Scope, kind: str, pointer: Array, mask: Array | None, value: Operand, scalar: str
) -> Operand:
    """Returns what each element found. Those of a block that share an address go in row-major order."""
    graph = scope.graph

    def combine(pair: Sequence[Operand]) -> list[Operand]:
        if kind == "exch":
            return [pair[1]]
        if scalar[0] == "i":
            return [compute(graph, _ON_INTEGERS[kind], *pair)]
        return [rounded(graph, graph.map(_ON_FLOATS[kind], FLOAT, *pair), scalar)]

    order, ranks = _sharing(pointer, mask)
    if not ranks.any():
        old = load(scope, pointer, mask, None, scalar)
        store(scope, pointer, mask, combine([old, value])[0], scalar)
        return old
    targets, values = pointer.ravel()[order], take(graph, reshape(graph, value, (-1,)), order, 0)
    old = load(scope, targets, None, None, scalar)
    (new,) = combine([old, *scanned(graph, [values], combine, 0, ranks)])
    store(scope, targets, None, new, scalar)
    found = select(graph, ranks == 0, old, take(graph, new, np.maximum(np.arange(len(order)) - 1, 0), 0))
    places = np.zeros(pointer.shape, int)
    places.flat[order] = np.arange(len(order))
    return take(graph, found, places, 0)


def _sharing(pointer: Array, mask: Array | None) -> tuple[Array, Array]:
    """The elements that are not masked, by address, and for each how many before it have the same."""
    live = np.flatnonzero(np.broadcast_to(True if mask is None else mask, pointer.shape))
    order = live[np.argsort(pointer.ravel()[live], kind="stable")]
    addresses = pointer.ravel()[order]
    return order, np.arange(len(order)) - np.searchsorted(addresses, addresses)


@runs("tt.atomic_rmw", has_effect=True)
def _read_modify_write(
    scope: Scope, op: Operation, pointer: Operand, value: Operand, mask: Any = None
) -> Operand:
    return _update(scope, op.keyword, *steering(scope, pointer, mask), value, op.types[-1].scalar)


@runs("tt.descriptor_reduce", has_effect=True)
def _reduce_described(scope: Scope, op: Operation, descriptor: Descriptor, *rest: Operand) -> list[Operand]:
    kind = f"u{op.keyword}" if op.keyword in ("min", "max") and "xui" in op.text else op.keyword
    _update(scope, kind, *described(scope, op, descriptor, rest[:-1]), rest[-1], op.types[-1].scalar)
    return []


@runs("tt.atomic_cas", has_effect=True)
def _compare_and_swap(
    scope: Scope, op: Operation, pointer: Operand, expected: Operand, value: Operand
) -> Operand:
    graph, scalar, targets = scope.graph, op.types[-1].scalar, scope.graph.known(pointer)
    if _sharing(targets, None)[1].any():
        raise Error("two elements of the block have the same address")
    old = load(scope, targets, None, None, scalar)
    codes = (bitcast(graph, x, scalar, f"i{SCALARS[scalar].bits}") for x in (old, expected))
    store(scope, targets, None, select(graph, compute(graph, "eq", *codes), value, old), scalar)
    return old
