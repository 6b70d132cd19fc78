"""Loads and stores, through pointers and through tensor descriptors."""

import math
from typing import Any

import numpy as np

from ..dataflow.arrays import Array, compact
from ..dataflow.nodes import Operand, Value
from ..ttir import Operation
from .blocks import broadcast, select
from .conversions import bitcast
from .pointers import Descriptor
from .scalars import SCALARS
from .scope import Scope, runs

_PAD_WITH_NAN = "2"


def load(scope: Scope, pointer: Array, mask: Array | None, other: Operand | None, scalar: str) -> Operand:
    graph = scope.graph
    other = np.zeros((), SCALARS[scalar].dtype) if other is None else other
    number = None if isinstance(other, Value) or compact(other).size > 1 else np.asarray(other.flat[0])
    result = None
    for region, offsets in scope.pointers.accesses(pointer, mask, scalar):
        # DMA fills in a number, if the memory's type can say it.
        fills = result is None and number is not None and scalar == region.scalar
        filler = number if fills and number is not None else np.zeros((), SCALARS[region.scalar].dtype)
        loaded = bitcast(graph, graph.load(region.memory, offsets, filler), region.scalar, scalar)
        is_whole = fills or offsets.min() >= 0
        result = (
            loaded if is_whole else select(graph, offsets >= 0, loaded, other if result is None else result)
        )
    return broadcast(graph, other, pointer.shape) if result is None else result


def store(scope: Scope, pointer: Array, mask: Array | None, value: Operand, scalar: str) -> None:
    for region, offsets in list(scope.pointers.accesses(pointer, mask, scalar)):
        scope.graph.store(region.memory, offsets, bitcast(scope.graph, value, scalar, region.scalar))


def steering(scope: Scope, pointer: Operand, mask: Operand | None) -> tuple[Array, Array | None]:
    return scope.graph.known(pointer), None if mask is None else scope.graph.known(mask)


@runs("tt.load", has_effect=True)
def _load(scope: Scope, op: Operation, pointer: Operand, mask: Any = None, other: Any = None) -> Operand:
    return load(scope, *steering(scope, pointer, mask), other, op.types[-1].scalar)


@runs("tt.store", has_effect=True)
def _store(scope: Scope, op: Operation, pointer: Operand, value: Operand, mask: Any = None) -> list[Operand]:
    store(scope, *steering(scope, pointer, mask), value, op.types[-1].scalar)
    return []


@runs("tt.make_tensor_descriptor")
def _descriptor(scope: Scope, op: Operation, base: Operand, *sizes: Operand) -> Descriptor:
    numbers, rank = [int(scope.graph.known(size)) for size in sizes], len(sizes) // 2
    padding = math.nan if op.attributes.get("padding") == _PAD_WITH_NAN else 0.0
    return Descriptor(scope.graph.known(base), numbers[:rank], numbers[rank:], padding)


def described(scope: Scope, op: Operation, descriptor: Descriptor, starts: Any) -> tuple[Array, Array]:
    """The pointers and the mask of a block. A start that is itself a block gives each row's index."""
    shape, scalar, _ = op.types[-1]
    full = (1,) * (len(starts) - len(shape)) + shape
    pointer, mask = descriptor.base, np.ones((), bool)
    for axis, start in enumerate(map(scope.graph.known, starts)):
        indices = start.astype(np.int64) + (0 if start.ndim else np.arange(full[axis]))
        indices = indices.reshape(-1, *(1,) * (len(full) - 1 - axis))
        pointer = pointer + indices * (descriptor.strides[axis] * SCALARS[scalar].size)
        mask = mask & (indices >= 0) & (indices < descriptor.shape[axis])
    return pointer.reshape(shape), mask.reshape(shape)


@runs("tt.descriptor_load tt.descriptor_gather", has_effect=True)
def _load_described(scope: Scope, op: Operation, descriptor: Descriptor, *starts: Operand) -> Operand:
    scalar = op.types[-1].scalar
    padding = np.asarray(descriptor.padding, SCALARS[scalar].dtype)
    return load(scope, *described(scope, op, descriptor, starts), padding, scalar)


@runs("tt.descriptor_store tt.descriptor_scatter", has_effect=True)
def _store_described(scope: Scope, op: Operation, descriptor: Descriptor, *rest: Operand) -> list[Operand]:
    store(scope, *described(scope, op, descriptor, rest[:-1]), rest[-1], op.types[-1].scalar)
    return []
