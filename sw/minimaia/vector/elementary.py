"""More of C's mathematical functions, from those of `functions`."""

import math

from .expression import Expr, copysign, fma, from_bits, maximum, minimum, to_bits, where
from .functions import exp, expm1, log, log1p, polynomial, reciprocal, rint, split_exponent, sqrt
from .powers import ldexp

_ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in range(7))
"""Taylor's series in powers of x**2, which is within 2**-21 up to tan(pi / 8)."""
_REMAINDER_BITS = 21
REMAINDER_STEPS = math.ceil((128 + 149) / _REMAINDER_BITS)
"""Enough for the largest float over the smallest."""


def floor(x: Expr) -> Expr:
    return rint(x) - (x < rint(x))


def ceil(x: Expr) -> Expr:
    return -floor(-x)


def trunc(x: Expr) -> Expr:
    return copysign(floor(abs(x)), x)


def round_half_away(x: Expr) -> Expr:
    whole = floor(abs(x))
    return copysign(whole + (abs(x) - whole >= 0.5), x)


def atan2(y: Expr, x: Expr) -> Expr:
    small, large = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    ratio = where(small == large, small != 0, small / large)
    is_far = ratio > math.tan(math.pi / 8)
    t = where(is_far, (ratio - 1) * reciprocal(ratio + 1), ratio)
    angle = fma(t, polynomial(t * t, _ARCTANGENT), is_far * (math.pi / 4))
    angle = where(abs(x) < abs(y), math.pi / 2 - angle, angle)
    return copysign(where(to_bits(x) < 0, math.pi - angle, angle), y)


def asin(x: Expr) -> Expr:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Expr) -> Expr:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return copysign(where(abs(x) < 1, (grown + grown * reciprocal(grown + 1)) * 0.5, _halves(x, -1)), x)


def cosh(x: Expr) -> Expr:
    return _halves(x, 1)


def _halves(x: Expr, sign: int) -> Expr:
    """(exp|x| + sign * exp(-|x|)) / 2, which does not overflow before its result does."""
    return fma(exp(-abs(x)), 0.5 * sign, exp(abs(x) - math.log(2)))


def asinh(x: Expr) -> Expr:
    near = log1p(fma(x * x, reciprocal(sqrt(fma(x, x, 1)) + 1), abs(x)))
    return copysign(where(abs(x) < 2.0**12, near, log(abs(x)) + math.log(2)), x)


def acosh(x: Expr) -> Expr:
    near = log1p(x - 1 + sqrt((x - 1) * (x + 1)))
    return where(x < 1, math.nan, where(x < 2.0**12, near, log(x) + math.log(2)))


def atanh(x: Expr) -> Expr:
    return (log1p(x) - log1p(-x)) * 0.5


def hypot(a: Expr, b: Expr) -> Expr:
    # Scaling by a power of two keeps the squares in range.
    size = abs(a) + abs(b)
    scale = where(size > 2.0**50, 2.0**-70, where(size < 2.0**-50, 2.0**90, 1.0))
    x, y = a * scale, b * scale
    root = sqrt(fma(x, x, y * y)) * from_bits(2 * to_bits(1.0) - to_bits(scale))
    return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, root)


def remainder_step(rest: Expr, divisor: Expr) -> Expr:
    """For magnitudes: `rest` less a multiple of `divisor`, exactly. `REMAINDER_STEPS` leave the remainder."""
    # The divisor is scaled by a power of two, so that the quotient is one that FP32 holds whole.
    excess = maximum(split_exponent(rest)[1] - split_exponent(divisor)[1] - _REMAINDER_BITS, 0)
    step = ldexp(divisor, excess)
    left = fma(-rint(rest / step), step, rest)
    return where(rest < divisor, rest, where(left < 0, left + step, left))
