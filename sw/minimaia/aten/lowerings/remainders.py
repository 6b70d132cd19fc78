"""Remainders and rounded quotients, by the CPU's formulas on an exact `fmod`."""

import operator

from ... import vector as v
from ...graph.steps import same
from ...vector import Expr
from ...vector.elementary import REMAINDER_STEPS, floor, remainder_step, trunc
from ...vector.expression import copysign
from ..values import Value
from .building import Operand, elementwise, lowers
from .pointwise import ROUNDINGS


def _fmod(out: Value, a: Operand, b: Operand) -> Value:
    rest = elementwise(Value.new(out.shape), abs, a)
    for _ in range(REMAINDER_STEPS):
        rest = elementwise(Value.new(out.shape), lambda rest, b: remainder_step(rest, abs(b)), rest, b)
    return elementwise(out, copysign, rest, a)


def _in_type_of(out: Value, x: Operand) -> Operand:
    """PyTorch first rounds the operands to a 16-bit result's type, and a remainder magnifies that."""
    if out.dtype not in ROUNDINGS or (isinstance(x, Value) and x.dtype is out.dtype):
        return x
    return elementwise(Value.new(x.shape if isinstance(x, Value) else ()), ROUNDINGS[out.dtype], x)


@lowers("fmod.Tensor fmod.Scalar")
def fmod(out: Value, a: Operand, b: Operand) -> None:
    _fmod(out, _in_type_of(out, a), _in_type_of(out, b))


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(out: Value, a: Operand, b: Operand) -> None:
    a, b = _in_type_of(out, a), _in_type_of(out, b)
    rest = _fmod(Value.new(out.shape), a, b)
    elementwise(out, lambda rest, b: v.where(_signs_differ(rest, b), rest + b, rest), rest, b)


@lowers("floor_divide floor_divide.Scalar")
def floor_divide(out: Value, a: Operand, b: Operand) -> None:
    def nearly_whole(a: Expr, b: Expr, rest: Expr) -> Expr:
        return (a - rest) / b - _signs_differ(rest, b)

    def rounded(near: Expr, b: Expr, plain: Expr) -> Expr:
        whole = floor(near) + (near - floor(near) > 0.5)
        return v.where(b == 0, plain, v.where(near == 0, copysign(0.0, plain), whole))

    near = elementwise(Value.new(out.shape), nearly_whole, a, b, _fmod(Value.new(out.shape), a, b))
    elementwise(out, rounded, near, b, elementwise(Value.new(out.shape), operator.truediv, a, b))


@lowers("div.Tensor_mode div.Scalar_mode")
def divide(out: Value, a: Operand, b: Operand, rounding_mode: str | None) -> None:
    if rounding_mode == "floor":
        floor_divide(out, a, b)
    elif rounding_mode is None:
        elementwise(out, operator.truediv, a, b)
    else:
        # The CPU rounds a 16-bit quotient before it truncates, unless the divisor is one number.
        rounded = ROUNDINGS.get(out.dtype, same) if isinstance(b, Value) and b.size > 1 else same
        elementwise(out, lambda a, b: trunc(rounded(a / b)), a, b)


def _signs_differ(rest: Expr, b: Expr) -> Expr:
    return (rest != 0) & ((rest < 0) != (b < 0))
