"""Arithmetic on integers and conditions. The device holds each in 32 bits, with its sign extended."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ... import vector as v
from ...vector import Expr
from ...vector.integers import multiply_high, signed_divide, unsigned_below, unsigned_divide
from ..dataflow import functions as f
from ..dataflow.arrays import Array
from ..dataflow.functions import Function
from ..dataflow.graph import Graph
from ..dataflow.nodes import Operand, Value
from ..ttir import Operation
from .blocks import is_narrow
from .scalars import BOOL
from .scope import Scope, runs


def wrapped(x: Expr, bits: int) -> Expr:
    return x << 32 - bits >> 32 - bits if bits < 32 else x


def zero_extended(x: Expr, bits: int) -> Expr:
    return x & (1 << bits) - 1 if bits < 32 else x


def unsigned(x: Array) -> Array:
    return x.astype(f"uint{8 * x.itemsize}")


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _high_half(a: Array, b: Array) -> Array:
    return np.asarray(a.astype(object) * b.astype(object) >> 8 * a.itemsize).astype(a.dtype)


_SIGNED: dict[str, tuple[Callable[..., Expr], Callable[..., Any]]] = {
    "addi": (operator.add, np.add),
    "subi": (operator.sub, np.subtract),
    "muli": (operator.mul, np.multiply),
    "divsi": (lambda a, b: signed_divide(a, b)[0], _quotient),
    "remsi": (lambda a, b: signed_divide(a, b)[1], np.fmod),
    "shli": (operator.lshift, np.left_shift),
    "shrsi": (operator.rshift, np.right_shift),
    "maxsi": (v.maximum, np.maximum),
    "minsi": (v.minimum, np.minimum),
    "absi": (abs, np.abs),
    "eq": (operator.eq, np.equal),
    "ne": (operator.ne, np.not_equal),
    "slt": (operator.lt, np.less),
    "sle": (operator.le, np.less_equal),
    "sgt": (operator.gt, np.greater),
    "sge": (operator.ge, np.greater_equal),
}
_UNSIGNED: dict[str, tuple[Callable[..., Expr], Callable[..., Any]]] = {
    "divui": (lambda a, b: unsigned_divide(a, b)[0], np.floor_divide),
    "remui": (lambda a, b: unsigned_divide(a, b)[1], np.remainder),
    "shrui": (v.shift_right_logical, np.right_shift),
    "maxui": (lambda a, b: v.where(unsigned_below(a, b), b, a), np.maximum),
    "minui": (lambda a, b: v.where(unsigned_below(a, b), a, b), np.minimum),
    "mulhiui": (multiply_high, _high_half),
    "ult": (unsigned_below, np.less),
    "ule": (lambda a, b: ~unsigned_below(b, a), np.less_equal),
    "ugt": (lambda a, b: unsigned_below(b, a), np.greater),
    "uge": (lambda a, b: ~unsigned_below(a, b), np.greater_equal),
}
_BITWISE = {"andi": f.AND, "ori": f.OR, "xori": f.XOR}
_FULL_WIDTH = {"addi": f.INTEGER_ADD, "maxsi": f.INTEGER_MAXIMUM, "minsi": f.INTEGER_MINIMUM}
_COMPARISONS = {"eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"}
_KEEPING_NARROW = {*_BITWISE, *_COMPARISONS, "maxsi", "minsi", "maxui", "minui"}
"""On 64-bit operands that fit 32 bits, these give what they give on those."""


@cache
def integer_function(name: str, bits: int) -> Function:
    if name in _BITWISE or (name in _FULL_WIDTH and bits >= 32):
        return (_BITWISE | _FULL_WIDTH)[name]
    is_signed, compares = name in _SIGNED, name in _COMPARISONS
    on_device, on_host = (_SIGNED if is_signed else _UNSIGNED)[name]

    def device(*operands: Expr) -> Expr:
        whole = [-v.to_int(x) if bits == 1 else x for x in operands]
        result = on_device(*(x if is_signed else zero_extended(x, bits) for x in whole))
        return result if compares else result & 1 != 0 if bits == 1 else wrapped(result, bits)

    def host(*operands: Array) -> Any:
        if bits == 1:
            result = on_host(*(x.astype(np.int8) * (-1 if is_signed else 1) for x in operands))
            return result if compares else result & 1
        return on_host(*(operands if is_signed else map(unsigned, operands))).astype(
            BOOL if compares else operands[0].dtype
        )

    return Function(device, on_host if is_signed and bits > 1 else host)


def compute(graph: Graph, name: str, *operands: Operand) -> Operand:
    dtype = operands[0].dtype
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    if bits == 64 and Value in map(type, operands):
        if name not in _KEEPING_NARROW or not all(map(is_narrow, operands)):
            operands = tuple(map(graph.known, operands))
    elif name == "mulhiui" and bits == 32 and operands[0].shape:
        # No address needs this, but random numbers do, and those are the device's work.
        operands = tuple(map(graph.value, operands))
    return graph.map(integer_function(name, bits), BOOL if name in _COMPARISONS else dtype, *operands)


@runs(" ".join(f"arith.{name}" for name in (_SIGNED | _UNSIGNED | _BITWISE) if name not in _COMPARISONS))
@runs("math.absi tt.mulhiui")
def _arithmetic(scope: Scope, op: Operation, *operands: Operand) -> Operand:
    return compute(scope.graph, op.name.partition(".")[2], *operands)


@runs("arith.cmpi")
def _compare(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    return compute(scope.graph, op.keyword, a, b)
