"""Constants, ranges, pointers' arithmetic, and operations that only move a block's elements."""

import re
from functools import cache
from typing import Any

import numpy as np

from minimaia_hw.spec.errors import Error

from ..dataflow.arrays import Array
from ..dataflow.functions import SELECT, Function
from ..dataflow.graph import Graph
from ..dataflow.nodes import Operand, Value
from ..ttir import Operation
from .scalars import INT, SCALARS
from .scope import Scope, runs

_INT32 = np.iinfo(np.int32)


def select(graph: Graph, condition: Operand, a: Operand, b: Operand) -> Operand:
    if a.dtype.itemsize == 8 and not (is_narrow(a) and is_narrow(b)):
        condition, a, b = map(graph.known, (condition, a, b))
    return graph.map(SELECT, a.dtype, condition, a, b)


def is_narrow(x: Operand) -> bool:
    """Whether the device's 32 bits hold it. They hold every value that the device has computed."""
    return isinstance(x, Value) or x.itemsize < 8 or bool(x.min() >= _INT32.min and x.max() <= _INT32.max)


def take(graph: Graph, x: Operand, indices: Any, axis: int) -> Operand:
    return graph.rearranged(x, lambda array: array[(slice(None),) * (axis % array.ndim) + (indices,)])


def reshape(graph: Graph, x: Operand, shape: tuple[int, ...]) -> Operand:
    return graph.rearranged(x, lambda array: array.reshape(shape))


def broadcast(graph: Graph, x: Operand, shape: tuple[int, ...]) -> Operand:
    return x if x.shape == shape else graph.rearranged(x, lambda array: np.broadcast_to(array, shape))


def join(graph: Graph, a: Operand, b: Operand) -> Operand:
    """Along a new last axis."""
    a, b = (graph.rearranged(x, lambda array: array[..., None]) for x in (a, b))
    return select(graph, np.array([True, False]).reshape((1,) * (len(a.shape) - 1) + (2,)), a, b)


@runs("arith.constant ub.poison")
def _constant(scope: Scope, op: Operation) -> Array:
    return _parsed(op)


@cache
def _parsed(op: Operation) -> Array:
    shape, name, _ = op.types[-1] if op.types else ((), "i1", False)
    scalar, text = (
        SCALARS["i64" if op.types and op.types[-1].is_pointer else name],
        re.split(" :| loc", op.text)[0],
    )
    values = []
    for word in re.findall(r"true|false|-?\d[\w.+-]*", text) or ["0"]:
        if scalar.dtype.kind != "f":
            values.append(np.array(word == "true" if word.isalpha() else int(word)).astype(scalar.dtype))
        elif word.startswith("0x"):
            values.append(np.array(int(word, 16), f"uint{scalar.bits}").view(scalar.stored))
        else:
            values.append(np.array(float(word)).astype(scalar.stored))
    array = np.array(values).astype(scalar.dtype)
    return np.broadcast_to(array.reshape(shape if len(values) > 1 else ()), shape)


@runs("tt.make_range")
def _range(scope: Scope, op: Operation) -> Array:
    return np.arange(int(op.attributes["start"]), int(op.attributes["end"]), dtype=INT)


@runs("tt.get_program_id tt.get_num_programs")
def _program(scope: Scope, op: Operation) -> Array:
    numbers = scope.program if op.name == "tt.get_program_id" else scope.grid
    return np.asarray(numbers["xyz".index(op.keyword)], INT)


@runs("tt.splat tt.broadcast")
def _broadcast(scope: Scope, op: Operation, x: Operand) -> Operand:
    return broadcast(scope.graph, x, op.types[-1].shape)


@runs("tt.reshape tt.expand_dims")
def _reshape(scope: Scope, op: Operation, x: Operand) -> Operand:
    return reshape(scope.graph, x, op.types[-1].shape)


@runs("tt.unsplat")
def _unsplat(scope: Scope, op: Operation, x: Operand) -> Operand:
    return reshape(scope.graph, x, ())


@runs("tt.trans")
def _transpose(scope: Scope, op: Operation, x: Operand) -> Operand:
    order = [int(axis) for axis in op.attributes["order"].split(",")]
    return scope.graph.rearranged(x, lambda array: array.transpose(order))


@runs("tt.join")
def _join(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    return join(scope.graph, a, b)


@runs("tt.split")
def _split(scope: Scope, op: Operation, x: Operand) -> list[Operand]:
    return [take(scope.graph, x, half, -1) for half in range(2)]


@runs("tt.cat")
def _concatenate(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    halves = (scope.graph.rearranged(x, lambda array: np.tile(array, 2)) for x in (a, b))
    return select(scope.graph, np.arange(2 * a.shape[0]) < a.shape[0], *halves)


@runs("tt.gather")
def _gather(scope: Scope, op: Operation, x: Operand, indices: Operand) -> Operand:
    known, axis = scope.graph.known(indices), int(op.attributes["axis"])
    if (outside := (known < 0) | (known >= x.shape[axis])).any():
        raise Error(f"the index {known[outside][0]} is outside an axis of {x.shape[axis]}")
    return scope.graph.rearranged(x, lambda array: np.take_along_axis(array, known, axis))


@runs("arith.select")
def _select(scope: Scope, op: Operation, condition: Operand, a: Any, b: Any) -> Any:
    if not isinstance(a, Value | np.ndarray):
        return a if scope.graph.known(condition) else b
    return select(scope.graph, condition, a, b)


@runs("tt.addptr")
def _add_to_pointer(scope: Scope, op: Operation, pointer: Operand, offset: Operand) -> Operand:
    graph = scope.graph
    return graph.map(
        _advancing(SCALARS[op.types[0].scalar].size), np.int64, *map(graph.known, (pointer, offset))
    )


@cache
def _advancing(size: int) -> Function:
    return Function(NotImplemented, lambda pointer, offset: pointer + offset * np.int64(size))


@runs("tt.ptr_to_int")
def _address(scope: Scope, op: Operation, pointer: Operand) -> Array:
    return scope.pointers.to_integers(scope.graph.known(pointer))


@runs("tt.int_to_ptr")
def _pointer(scope: Scope, op: Operation, address: Operand) -> Array:
    return scope.pointers.from_integers(scope.graph.known(address))


@runs("llvm.intr.assume ttg.barrier gpu.barrier")
def _hint(scope: Scope, op: Operation, *operands: Operand) -> list[Operand]:
    return []
