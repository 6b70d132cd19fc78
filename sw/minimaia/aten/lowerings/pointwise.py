"""Elementwise operators, as functions of vector expressions."""

import math
import operator
from functools import partial
from typing import Any

import torch

from ... import vector as v
from ...graph.steps import Function
from ...vector import Expr, elementary
from ...vector.elementary import ceil, floor, trunc
from ...vector.expression import copysign
from ...vector.functions import erf, expm1, log1p, rint, tan
from ...vector.minifloats import HALF
from ...vector.powers import ldexp, log2, log10, power
from ..values import Value
from .building import Operand, check_floating, constant, elementwise, lowers

_FUNCTIONS: dict[str, Function] = {
    "abs": abs,
    "acos": elementary.acos,
    "acosh": elementary.acosh,
    "asin": elementary.asin,
    "asinh": elementary.asinh,
    "atan": lambda x: elementary.atan2(x, v.to_float(1)),
    "atan2": elementary.atan2,
    "atanh": elementary.atanh,
    "ceil": ceil,
    "copysign.Tensor copysign.Scalar": copysign,
    "cos": v.cos,
    "cosh": elementary.cosh,
    "div.Tensor div.Scalar": operator.truediv,
    "erf": erf,
    "exp": v.exp,
    "exp2": v.exp2,
    "expm1": expm1,
    "floor": floor,
    "fmax": lambda a, b: v.where(a != a, b, v.where(b != b, a, v.maximum(a, b))),
    "fmin": lambda a, b: v.where(a != a, b, v.where(b != b, a, v.minimum(a, b))),
    "hypot": elementary.hypot,
    "isinf": lambda x: abs(x) == math.inf,
    "isnan": lambda x: x != x,
    "log": v.log,
    "log10": log10,
    "log1p": log1p,
    "log2": log2,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "maximum clamp_min clamp_min.Tensor": v.maximum,
    "minimum clamp_max clamp_max.Tensor": v.minimum,
    "mul.Tensor mul.Scalar": operator.mul,
    "neg": operator.neg,
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": power,
    "reciprocal": lambda x: 1 / x,
    "relu": v.relu,
    "round": rint,
    "rsqrt": v.rsqrt,
    "sigmoid": v.sigmoid,
    "sign sgn": lambda x: v.to_float(x > 0) - (x < 0),
    "signbit": lambda x: v.to_bits(x) < 0,
    "silu": v.silu,
    "sin": v.sin,
    "sinh": elementary.sinh,
    "sqrt": v.sqrt,
    "tan": tan,
    "tanh": v.tanh,
    "trunc": trunc,
    "where.self": v.where,
}


def _apply(function: Function, out: Value, *operands: Operand) -> None:
    elementwise(out, function, *operands)


def _compare(function: Function, out: Value, a: Operand, b: Operand) -> None:
    """PyTorch first rounds both to their common type."""
    if (dtype := _narrows(a, b)) and not isinstance(b, Value):
        elementwise(out, function, a, torch.tensor(b, dtype=dtype, device="cpu").item())
    elif dtype:
        elementwise(out, lambda a, b: function(a, ROUNDINGS[dtype](b)), a, b)
    elif dtype := _narrows(b, a):
        elementwise(out, lambda a, b: function(ROUNDINGS[dtype](a), b), a, b)
    else:
        elementwise(out, function, a, b)


def _narrows(x: Operand, other: Operand) -> torch.dtype | None:
    """The 16-bit type of `x`, if that is the common type and `other` does not have it."""
    if not isinstance(x, Value) or x.dtype not in ROUNDINGS:
        return None
    if not isinstance(other, Value) or not other.dtype.is_floating_point:
        return x.dtype
    return x.dtype if other.dtype is not x.dtype and other.rank == 0 < x.rank else None


def _to_bf16(x: Expr) -> Expr:
    """To nearest even. Fusion would drop a cast."""
    bits = v.to_bits(x)
    return v.where(x == x, v.from_bits(bits + (bits >> 16 & 1) + 0x7FFF & -0x1_0000), x)


ROUNDINGS = {torch.bfloat16: _to_bf16, torch.float16: HALF.rounded}

for _names, _function in _FUNCTIONS.items():
    lowers(_names)(partial(_apply, _function))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, getattr(operator, _name)))


@lowers("add.Tensor add.Scalar")
def add(out: Value, a: Operand, b: Operand, alpha: float = 1) -> None:
    elementwise(out, lambda a, b: v.fma(b, alpha, a), a, b)


@lowers("sub.Tensor sub.Scalar")
def sub(out: Value, a: Operand, b: Operand, alpha: float = 1) -> None:
    add(out, a, b, -alpha)


@lowers("rsub.Tensor rsub.Scalar")
def rsub(out: Value, a: Operand, b: Operand, alpha: float = 1) -> None:
    add(out, b, a, -alpha)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(out: Value, x: Value, mask: Value, value: Operand) -> None:
    check_floating(out)
    elementwise(out, v.where, mask, value, x)


@lowers("gelu")
def gelu(out: Value, x: Value, approximate: str = "none") -> None:
    elementwise(out, v.gelu_tanh if approximate == "tanh" else v.gelu, x)


@lowers("clamp clamp.Tensor")
def clamp(out: Value, x: Value, min: Operand | None = None, max: Operand | None = None) -> None:
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    elementwise(out, lambda x, low, high: v.minimum(v.maximum(x, low), high), x, *bounds)


@lowers("round.decimals")
def round_to_decimals(out: Value, x: Value, decimals: int) -> None:
    scale = 10.0 ** abs(decimals)
    elementwise(out, lambda x: rint(x / scale) * scale if decimals < 0 else rint(x * scale) / scale, x)


@lowers("ldexp.Tensor")
def scale(out: Value, x: Value, exponent: Value) -> None:
    """As on the CPU, a floating exponent is first made into a power of two, which may overflow."""
    elementwise(out, (lambda x, y: x * v.exp2(y)) if exponent.dtype.is_floating_point else ldexp, x, exponent)


@lowers("native_dropout")
def dropout(outs: tuple[Value, Value], x: Value, p: float, train: bool | None) -> None:
    p = 0 if train is False else p
    keep = _drawn(x, 1 - p)
    elementwise(outs[0], lambda x, keep: x * keep * (1 / (1 - p) if p < 1 else 0), x, keep)
    elementwise(outs[1], lambda keep: keep != 0, keep)


@lowers("bernoulli.p")
def bernoulli(out: Value, x: Value, p: float, generator: Any = None) -> None:
    elementwise(out, v.to_float, _drawn(x, p, generator))


def _drawn(like: Value, p: float, generator: Any = None) -> Value:
    mask = torch.empty(like.shape, dtype=torch.bool, device="cpu")
    return constant(mask.bernoulli_(p, generator=generator))
