"""Remainders and rounded quotients, by the CPU's formulas on an exact `fmod`."""

import operator

from ... import vector as v
from ...vector import Expr
from ...vector.elementary import REMAINDER_STEPS, floor, remainder_step, trunc
from ...vector.expression import copysign
from ..values import Value
from .building import Operand, elementwise, lowers


@lowers("fmod.Tensor fmod.Scalar")
def fmod(out: Value, a: Operand, b: Operand) -> Value:
    rest = elementwise(Value.new(out.shape), abs, a)
    for _ in range(REMAINDER_STEPS):
        rest = elementwise(Value.new(out.shape), lambda rest, b: remainder_step(rest, abs(b)), rest, b)
    return elementwise(out, copysign, rest, a)


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(out: Value, a: Operand, b: Operand) -> None:
    rest = fmod(Value.new(out.shape), a, b)
    elementwise(out, lambda rest, b: v.where(_signs_differ(rest, b), rest + b, rest), rest, b)


@lowers("floor_divide floor_divide.Scalar")
def floor_divide(out: Value, a: Operand, b: Operand) -> None:
    def nearly_whole(a: Expr, b: Expr, rest: Expr) -> Expr:
        return (a - rest) / b - _signs_differ(rest, b)

    def rounded(near: Expr, b: Expr, plain: Expr) -> Expr:
        whole = floor(near) + (near - floor(near) > 0.5)
        return v.where(b == 0, plain, v.where(near == 0, copysign(0.0, plain), whole))

    near = elementwise(Value.new(out.shape), nearly_whole, a, b, fmod(Value.new(out.shape), a, b))
    elementwise(out, rounded, near, b, elementwise(Value.new(out.shape), operator.truediv, a, b))


@lowers("div.Tensor_mode div.Scalar_mode")
def divide(out: Value, a: Operand, b: Operand, rounding_mode: str | None) -> None:
    if rounding_mode == "floor":
        floor_divide(out, a, b)
    else:
        elementwise(out, lambda a, b: trunc(a / b) if rounding_mode else a / b, a, b)


def _signs_differ(rest: Expr, b: Expr) -> Expr:
    return (rest != 0) & ((rest < 0) != (b < 0))
