"""Reductions along a row: 16 partial values, one for each column mod 16, and then a fixed tree."""

import math
from collections.abc import Callable

from minimaia_hw.spec.isa import Op

from .expression import Expr, Operand, apply, column, fma, kind_of, lift, maximum, minimum, to_float, where
from .functions import rsqrt
from .graph import Pseudo, node

Combine = Callable[[Expr, Expr], Expr]
_SUM, _DOT, _MAX, _MIN, _INDEX, _FOLD = range(6)
_NO_INDEX = 0x7F00_0000  # Ints up to this compare as floats do, which takes one instruction.


def _carry(tag: int, initial: Operand, *operands: Expr) -> Expr:
    return Expr(
        node(Pseudo.CARRY, *(lift(x).node for x in (initial, *operands)), value=tag), kind_of(initial)
    )


def _partial(*pairs: Expr) -> Expr:
    return Expr(node(Pseudo.PARTIAL, *(x.node for x in pairs)), pairs[0].kind)


def _tree(values: Expr, combine: Combine) -> Expr:
    for log_distance in (3, 2, 1, 0):
        values = combine(values, Expr(node(Pseudo.SWIZZLE, values.node, value=log_distance), values.kind))
    return values


def _result(values: Expr) -> Expr:
    return Expr(node(Pseudo.RESULT, values.node), values.kind)


def _reduce(tag: int, x: Operand, combine: Combine, float_identity: float, int_identity: int) -> Expr:
    x = lift(x)
    carry = _carry(tag, int_identity if x.kind == "int" else float_identity, x)
    return _result(_tree(_partial(carry, combine(x, carry)), combine))


def fold(x: Expr, combine: Combine, initial: Operand) -> Expr:
    """By any associative and commutative function. Each partial value starts as `initial`."""
    carry = _carry(_FOLD, initial, x)
    return _result(_tree(_partial(carry, combine(x, carry)), combine))


def sum(x: Operand) -> Expr:
    return _reduce(_SUM, x, Expr.__add__, 0.0, 0)


def dot(a: Operand, b: Operand) -> Expr:
    """The sum of `a * b` as floats, with each product fused into its addition."""
    a, b = to_float(a), to_float(b)
    carry = _carry(_DOT, 0.0, a, b)
    return _result(_tree(_partial(carry, fma(a, b, carry)), Expr.__add__))


def fast_mean(x: Expr, count: int) -> Expr:
    """The sum times 1 / count, which is close enough for the norms."""
    return sum(x) * (1 / (count or 1))


def inverse_rms(x: Expr, count: int, eps: float) -> Expr:
    return rsqrt(dot(x, x) * (1 / (count or 1)) + float(eps))


def max(x: Operand) -> Expr:
    """The largest value; NaN if any is."""
    return _reduce(_MAX, x, maximum, -math.inf, -(2**31))


def min(x: Operand) -> Expr:
    """The smallest value; NaN if any is."""
    return _reduce(_MIN, x, minimum, math.inf, 2**31 - 1)


def argmax(x: Operand) -> Expr:
    """The first column with the largest value, or with a NaN if there is one."""
    x = lift(x) + 0 if kind_of(x) != "int" else lift(x)  # -0 becomes +0, so equal values have equal bits.
    best = _carry(_MAX, -(2**31) if x.kind == "int" else -math.inf, x)
    better = maximum(x, best)
    # If nothing in a row beats the identity, every index stays at 0.
    index = _carry(_INDEX, 0, x)
    next_index = where(apply(Op.IEQ, better, best), index, column())

    bests = _partial(best, better)
    winners = apply(Op.IEQ, bests, _tree(bests, maximum))
    candidates = where(winners, _partial(index, next_index, best, better), _NO_INDEX)
    return _result(_tree(candidates, lambda a, b: apply(Op.MIN, a, b, kind="int")))
