"""Special functions, as short programs over the interpolation tables.

Each polynomial is a minimax fit, by Lawson's iteratively reweighted least squares on an even grid of at
least 1,000 points, rounded to FP32. Its comment gives the target, the range and the error of the fit.
"""

import math

import numpy as np

from minimaia_hw.spec.isa import Op

from .expression import (
    Expr,
    Operand,
    apply,
    copysign,
    fma,
    from_bits,
    maximum,
    minimum,
    to_bits,
    to_float,
    where,
)
from .graph import Macro

LOG2_E = math.log2(math.e)
# log2 of the normal distribution's tail at t in [0, 7], weighted for the tail's relative error up to 1 and
# for the absolute error of t times the tail beyond: 9e-7. Further out it keeps falling.
_GELU = (-1.0, -1.151088, -0.459264785, -0.052547764, 0.00738650095, -0.000517520006)
# log(1 + f) / f for 1 + f in [sqrt(1/2), sqrt(2)]: 1.5e-6 in the logarithm.
_LOG = (1.00001276, -0.499850512, 0.332258642, -0.254724801, 0.223301798, -0.143199116)
# tanh(x) / x in powers of x**2, for x in [0, 0.625]: 3.4e-6 relative.
_TANH = (1.0, -0.333155096, 0.130482629, -0.040514458)
# sin(r) / r and cos(r) in powers of r**2, for r in [0, pi/2 + 0.002]: 9e-7 in the sine, and 5e-8.
_SIN = (1.0, -0.166656733, 0.00831226073, -0.000184888268)
_COS = (1.0, -0.499999315, 0.0416639708, -0.00138557609, 2.31903905e-05)


def polynomial(x: Expr, coefficients: tuple[float, ...]) -> Expr:
    result = to_float(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(x, result, coefficient)
    return result


def relu(x: Operand) -> Expr:
    return maximum(x, 0)


def rint(x: Expr) -> Expr:
    """The nearest whole number, ties to even."""
    whole_from = 2.0**23  # Every float from here on is a whole number.
    return where(abs(x) < whole_from, copysign(abs(x) + whole_from - whole_from, x), x)


def exp2(x: Operand) -> Expr:
    """Exact for whole numbers, down to -149."""
    return apply(Macro.EXP2, to_float(x))


def fast_exp2(x: Expr) -> Expr:
    """2**x straight from the table, which flushes subnormal results."""
    return apply(Op.EXP2, x)


def exp(x: Operand) -> Expr:
    return fast_exp2(to_float(x) * LOG2_E)


def reciprocal(x: Expr) -> Expr:
    """1 / x straight from the table, for where neither is subnormal."""
    return apply(Op.RECIP, x)


def sigmoid(x: Operand) -> Expr:
    return reciprocal(fast_exp2(to_float(x) * -LOG2_E) + 1)


def silu(x: Operand) -> Expr:
    x = maximum(to_float(x), -128)  # The result is zero there already, and -inf times zero would be NaN.
    return x * sigmoid(x)


def gelu(x: Operand) -> Expr:
    """The erf form: x times the normal distribution at x."""
    x = to_float(x)
    t = minimum(abs(x), 16)
    return fma(-t, fast_exp2(polynomial(t, _GELU)), relu(x))


def erf(x: Operand) -> Expr:
    x = to_float(x)
    tail = fast_exp2(polynomial(minimum(abs(x) * math.sqrt(2), 16), _GELU))
    # Near zero the subtraction cancels, and Taylor's series takes over.
    series = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7))
    return where(abs(x) < 0.875, x * polynomial(x * x, series), copysign(fma(tail, -2, 1), x))


def expm1(x: Operand) -> Expr:
    x = to_float(x)
    series = tuple(1 / math.factorial(n) for n in range(1, 8))
    return where(abs(x) < 0.75, x * polynomial(x, series), exp(x) - 1)


def log1p(x: Operand) -> Expr:
    x = to_float(x)
    series = tuple((-1) ** n / (n + 1) for n in range(6))
    return where(abs(x) < 0.125, x * polynomial(x, series), log(x + 1))


def gelu_tanh(x: Operand) -> Expr:
    """The tanh form, as x * sigmoid(2u), since 1 + tanh(u) = 2 * sigmoid(2u)."""
    x = maximum(to_float(x), -16)
    factor = -2 * math.sqrt(2 / math.pi) * LOG2_E
    return x * reciprocal(fast_exp2(x * fma(x * x, 0.044715 * factor, factor)) + 1)


def tanh(x: Operand) -> Expr:
    x = to_float(x)
    far = fma(reciprocal(fast_exp2(abs(x) * (2 * LOG2_E)) + 1), -2, 1)
    # Near zero that subtraction cancels.
    return where(abs(x) < 0.625, x * polynomial(x * x, _TANH), copysign(far, x))


def rsqrt(x: Operand) -> Expr:
    x = to_float(x)
    # Scaling brings subnormals into the table's range. It gives zero where it overflows.
    scaled = apply(Op.RSQRT, x * 2.0**24) * 2.0**12
    return where(scaled, scaled, apply(Op.RSQRT, x))


def sqrt(x: Operand) -> Expr:
    """Correctly rounded."""
    return apply(Macro.SQRT, to_float(x))


def log(x: Operand) -> Expr:
    normal, e, f = split_exponent(to_float(x))
    return with_log_limits(fma(e, math.log(2), f * polynomial(f, _LOG)), normal)


def split_exponent(x: Expr) -> tuple[Expr, Expr, Expr]:
    """x made normal by scaling, then e and f: x = 2**e * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2)."""
    subnormal = x < 2.0**-126
    x = x * fma(subnormal, 2**23 - 1, 1)
    e_field = (to_bits(x) - to_bits(math.sqrt(0.5))) & -(2**23)
    f = from_bits(to_bits(x) - e_field) - 1
    return x, fma(e_field, 2.0**-23, subnormal * -23), f


def with_log_limits(logarithm: Expr, x: Expr) -> Expr:
    """The logarithm of x, made right where x is not finite and positive. x must not be subnormal."""
    # This term is -inf at zero, NaN below it and inf at inf. It is zero at 1, and negligible elsewhere.
    return fma(x - abs(apply(Op.RSQRT, x)), 2.0**-149, logarithm)


def sin(x: Operand) -> Expr:
    r, sign = _reduce_angle(to_float(x))
    return _signed_and_clamped(r * polynomial(r * r, _SIN), sign)


def cos(x: Operand) -> Expr:
    r, sign = _reduce_angle(to_float(x))
    return _signed_and_clamped(polynomial(r * r, _COS), sign)


def tan(x: Operand) -> Expr:
    """By quarter turns, which keeps r accurate near the poles."""
    r, is_odd = _reduce_angle(to_float(x), math.pi / 2)
    r = minimum(maximum(r, -1), 1)
    sine, cosine = r * polynomial(r * r, _SIN), polynomial(r * r, _COS)
    return where(is_odd < 0, -cosine * reciprocal(sine), sine * reciprocal(cosine))


def _reduce_angle(x: Expr, step: float = math.pi) -> tuple[Expr, Expr]:
    """Cody and Waite: r = x - k * step for the nearest whole k, and a sign bit that is set if k is odd."""
    rounder = 1.5 * 2**23  # Adding it leaves k in the low bits.
    shifted = fma(x, 1 / step, rounder)
    k = shifted - rounder
    high = float(np.float32(step))
    return fma(k, high - step, fma(k, -high, x)), to_bits(shifted) << 31


def _signed_and_clamped(value: Expr, sign: Expr) -> Expr:
    return minimum(maximum(from_bits(to_bits(value) ^ sign), -1), 1)
