"""Floating-point arithmetic. It is computed in FP32, and each result is rounded to its type."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minimaia_hw.spec.errors import Error

from ... import vector as v
from ...vector import Expr, elementary
from ...vector.exact import quick_divide
from ...vector.expression import copysign
from ...vector.functions import erf, expm1, log1p, rint
from ...vector.integers import count_leading_zeros, count_ones
from ...vector.powers import ldexp, log2, log10, power
from ..dataflow import functions as f
from ..dataflow.arrays import compact
from ..dataflow.functions import Function
from ..dataflow.nodes import Operand, Value
from ..ttir import Operation
from .conversions import rounded
from .scalars import BOOL, FLOAT, SCALARS
from .scope import Scope, runs

_DIVIDE, _QUICK_DIVIDE = Function(operator.truediv), Function(quick_divide)
_RECIPROCAL = Function(lambda x: 1 / x)
_REMAINDER_STEP, _COPY_SIGN = Function(elementary.remainder_step), Function(copysign)

EXACT = {
    "arith.negf": f.NEGATE,
    "math.absf": f.ABSOLUTE,
    "arith.maximumf": f.MAXIMUM,
    "arith.minimumf": f.MINIMUM,
    "arith.maxnumf": f.MAXIMUM_NUMBER,
    "arith.minnumf": f.MINIMUM_NUMBER,
}
"""Their results need no rounding."""

_BY_NAMES: dict[str, Callable[..., Expr] | Function] = {
    "abs fabsf": f.ABSOLUTE,
    "acosf": elementary.acos,
    "acoshf": elementary.acosh,
    "asinf": elementary.asin,
    "asinhf": elementary.asinh,
    "atan2f": elementary.atan2,
    "atanf": lambda x: elementary.atan2(x, v.to_float(1)),
    "atanhf": elementary.atanh,
    "ceilf": elementary.ceil,
    "clz": count_leading_zeros,
    "copysignf": _COPY_SIGN,
    "cosf fast_cosf": v.cos,
    "coshf": elementary.cosh,
    "erff": erf,
    "exp10f fast_exp10f": lambda x: power(10.0, x),
    "exp2f": f.EXP2,
    "expf fast_expf": f.EXP,
    "expm1f": expm1,
    "fadd_rn": f.ADD,
    "fdiv_rn fast_fdividef precise_divff": _DIVIDE,
    "ffs": lambda x: v.where(x, count_ones(x ^ x - 1), 0),
    "finitef": lambda x: v.to_int(abs(x) < math.inf),
    "float2int_rn": v.round_to_int,
    "float2int_rz": v.to_int,
    "float_as_int float_as_uint int_as_float uint_as_float": f.COPY,
    "floorf": elementary.floor,
    "fmaf fmaf_rn": f.FMA,
    "fmul_rn": f.MULTIPLY,
    "frcp_rn": _RECIPROCAL,
    "fsub_rn": f.SUBTRACT,
    "isinff": lambda x: v.to_int(abs(x) == math.inf),
    "isnanf": lambda x: v.to_int(x != x),
    "ldexpf scalbnf": lambda x, whole: ldexp(x, v.to_float(whole)),
    "log10f fast_log10f": log10,
    "log1pf": log1p,
    "log2f fast_log2f": log2,
    "logf fast_logf": v.log,
    "popc": count_ones,
    "powf powif fast_powf": power,
    "rintf nearbyintf": rint,
    "roundf": elementary.round_half_away,
    "rsqrtf": v.rsqrt,
    "saturatef": lambda x: v.where(x > 0, v.minimum(x, 1), 0.0),
    "signbitf": lambda x: v.shift_right_logical(v.to_bits(x), 31),
    "sinf fast_sinf": v.sin,
    "sinhf": elementary.sinh,
    "sqrtf fsqrt_rn precise_sqrtf": v.sqrt,
    "tanf fast_tanf": lambda x: v.sin(x) / v.cos(x),
    "tanhf": v.tanh,
    "truncf": elementary.trunc,
}
LIBRARY = {
    name: function if isinstance(function, Function) else Function(function)
    for names, function in _BY_NAMES.items()
    for name in names.split()
}
"""By libdevice's names. `fmodf` takes several programs."""


def is_zero(x: Operand) -> bool:
    return not isinstance(x, Value) and not compact(x).any()


def add(scope: Scope, a: Operand, b: Operand) -> Operand:
    for product, other in ((a, b), (b, a)):
        if scope.fuses and isinstance(product, Value) and product.factors:
            total = scope.graph.value(scope.graph.map(f.FMA, FLOAT, *product.factors, other))
            total.factors = product.factors if is_zero(other) else None
            return total
    return scope.graph.map(f.ADD, FLOAT, a, b)


@runs("arith.addf")
def _add(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    return rounded(scope.graph, add(scope, a, b), op.types[-1].scalar)


@runs("arith.subf")
def _subtract(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    fused = (x for x in (a, b) if scope.fuses and isinstance(x, Value) and x.factors)
    if (product := next(fused, None)) and product.factors:
        function, other = (f.PRODUCT_LESS, b) if product is a else (f.LESS_PRODUCT, a)
        result = scope.graph.map(function, FLOAT, *product.factors, other)
    else:
        result = scope.graph.map(f.SUBTRACT, FLOAT, a, b)
    return rounded(scope.graph, result, op.types[-1].scalar)


@runs("arith.mulf")
def _multiply(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    graph, scalar = scope.graph, op.types[-1].scalar
    product = graph.value(graph.map(f.MULTIPLY, FLOAT, a, b))
    product.factors = graph.rearranged(a, np.asarray), graph.rearranged(b, np.asarray)
    return rounded(graph, product, scalar)


@runs("arith.divf")
def _divide(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    """Triton allows two units in the last place. A divisor that a whole row shares is inverted once."""
    graph = scope.graph
    if (
        not isinstance(b, Value)
        or compact(b.index).size >= compact(a.index if isinstance(a, Value) else a).size
    ):
        quotient = graph.map(_DIVIDE, FLOAT, a, b)
    elif isinstance(a, Value) and a.is_inexact:
        quotient = graph.map(f.MULTIPLY, FLOAT, a, graph.map(_RECIPROCAL, FLOAT, b))
    else:
        quotient = graph.map(_QUICK_DIVIDE, FLOAT, a, b)
    return rounded(graph, quotient, op.types[-1].scalar)


@runs("arith.remf")
def _remainder(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    graph = scope.graph
    rest, divisor = (graph.map(f.ABSOLUTE, FLOAT, x) for x in (a, b))
    for _ in range(elementary.REMAINDER_STEPS):
        rest = graph.map(_REMAINDER_STEP, FLOAT, rest, divisor)
    return graph.map(_COPY_SIGN, FLOAT, rest, a)


@runs(" ".join(EXACT))
def _exact(scope: Scope, op: Operation, *operands: Operand) -> Operand:
    return scope.graph.map(EXACT[op.name], FLOAT, *operands)


@runs("tt.clampf")
def _clamp(scope: Scope, op: Operation, x: Operand, low: Operand, high: Operand) -> Operand:
    keeps_nan = op.attributes.get("propagateNan") == "all"
    larger, smaller = (f.MAXIMUM, f.MINIMUM) if keeps_nan else (f.MAXIMUM_NUMBER, f.MINIMUM_NUMBER)
    return scope.graph.map(smaller, FLOAT, scope.graph.map(larger, FLOAT, x, low), high)


def library_name(op: Operation) -> str:
    """It raises for a function that the device lacks."""
    is_external = op.name == "tt.extern_elementwise"
    name = op.attributes["symbol"].removeprefix("__nv_") if is_external else f"{op.name.partition('.')[2]}f"
    if name not in LIBRARY and name != "fmodf":
        raise Error(f"the device has no function {name}")
    return name


@runs("math.ceil math.cos math.erf math.exp math.exp2 math.floor math.fma math.log math.log2 math.rsqrt")
@runs("math.sin math.sqrt tt.precise_sqrt tt.precise_divf tt.extern_elementwise")
def _function(scope: Scope, op: Operation, *operands: Operand) -> Operand:
    name, scalar = library_name(op), op.types[-1].scalar
    if name == "fmodf":
        return _remainder(scope, op, *operands)
    result = scope.graph.value(scope.graph.map(LIBRARY[name], SCALARS[scalar].dtype, *operands))
    result.is_inexact = LIBRARY[name] in (f.EXP, f.EXP2)
    return result if scalar[0] == "i" else rounded(scope.graph, result, scalar)


@runs("arith.cmpf")
def _compare(scope: Scope, op: Operation, a: Operand, b: Operand) -> Operand:
    return scope.graph.map(_comparison(op.keyword), BOOL, a, b)


@cache
def _comparison(predicate: str) -> Function:
    """The host compares only the launch's own numbers, such as a rate of dropout with zero."""

    def compare(a: Any, b: Any) -> Any:
        relations = {"ord": lambda a, b: (a == a) & (b == b), "one": lambda a, b: (a < b) | (b < a)}
        opposites = {
            "uno": "ord",
            "une": "oeq",
            "ueq": "one",
            "ult": "oge",
            "ule": "ogt",
            "ugt": "ole",
            "uge": "olt",
        }
        ordered = opposites.get(predicate, predicate)
        result = (relations.get(ordered) or getattr(operator, ordered[1:]))(a, b)
        return result if ordered == predicate else ~result

    return Function(compare, compare)
