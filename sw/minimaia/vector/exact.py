"""Instruction sequences for correctly rounded division and square root, and `exp2` with subnormal results.

Division and square root each find two neighbouring floats, one of which is the answer, and choose between
them by a remainder that `fma` computes exactly.
"""

import math

import numpy as np

from .expression import (
    Expr,
    Operand,
    fma,
    from_bits,
    number_of,
    shift_right_logical,
    to_bits,
    to_float,
    where,
)
from .functions import fast_exp2, reciprocal, rsqrt

_SHORTFALL = 1 - 2.0**-17
"""It outweighs RECIP's error, so that a reciprocal's second term is not zero and has its first's sign."""
_TINY, _HUGE = 2.0**-100, 2.0**100
"""Between these, neither a dividend's remainders nor a divisor's reciprocal underflow or overflow."""
_UP, _DOWN = 2.0**50, 2.0**-8
"""Both operands are scaled by one of these to bring them into range. The quotient stays as it is."""


def divide(a: Expr, b: Expr, *, hoist: bool) -> Expr:
    """a / b. With `hoist`, a per-row divisor is prepared in the setup, and then holds four registers."""
    divisor = number_of(b)
    if divisor is not None and (inverse := _exact_inverse(divisor)) is not None:
        return a * inverse
    if divisor is not None and _TINY <= abs(divisor) <= _HUGE:
        return _divide_by_number(a, divisor)
    if hoist and a.node.varying and not b.node.varying:
        a, b = _divisor_in_range(a, b)
        return _rounded(_estimate(a, *_inverse_terms(b)), *_clear_of_underflow(a, b))
    # Where this scale takes an operand out of range, the quotient is zero or infinite anyway.
    scale = where(abs(a * b) < 2.0**-32, _UP, _DOWN)
    a, b = a * scale, b * scale
    return _rounded(_estimate(a, *_inverse_terms(b)), a, b)


def quick_divide(a: Expr, b: Expr) -> Expr:
    """a / b or its neighbour, and exact where the quotient is. For a per-row `b`, three instructions."""
    a, b = _divisor_in_range(a, b)
    return _estimate(a, *_inverse_terms(b))


def _divisor_in_range(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    scale = where(abs(b) < _TINY, _UP, where(abs(b) < _HUGE, 1.0, _DOWN))
    return a * scale, b * scale


def _exact_inverse(divisor: float) -> float | None:
    """1 / divisor, if FP32 holds it exactly."""
    if divisor == 0:
        return math.copysign(math.inf, divisor)
    is_power_of_two = abs(math.frexp(divisor)[0]) == 0.5 and abs(divisor) >= 2.0**-127
    return 1 / divisor if is_power_of_two or not math.isfinite(divisor) else None


def _divide_by_number(a: Expr, divisor: float) -> Expr:
    high = float(np.float32(_SHORTFALL / divisor))
    estimate, b = _estimate(a, high, 1 / divisor - high), to_float(divisor)
    # With a whole divisor, every remainder is a multiple of the smallest subnormal.
    a, b = (a, b) if divisor.is_integer() else _clear_of_underflow(a, b)
    return _rounded(estimate, a, b, ties=divisor % 2 == 0)


def _inverse_terms(b: Expr) -> tuple[Expr, Expr]:
    """Two floats whose sum is 1 / b within 2**-32. Both are infinite for a zero, and zero for an infinity."""
    high = reciprocal(b) * _SHORTFALL
    # The mask changes no small positive float. It makes the NaN of zero times infinity into 1.5.
    shortfall = from_bits(to_bits(fma(-b, high, 1)) & 0x3FFF_FFFF)
    return high, high * shortfall


def _estimate(a: Expr, high: Operand, low: Operand) -> Expr:
    """The quotient or its neighbour. Overflow, infinities, NaN and the sign of a zero are already right."""
    return fma(a, high, a * low)


def _clear_of_underflow(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    scale = where(abs(a) < _TINY, _UP, 1.0)
    return a * scale, b * scale


def _rounded(estimate: Expr, a: Expr, b: Expr, *, ties: bool = True) -> Expr:
    """The estimate of a / b or its neighbour, whichever leaves the smaller remainder.

    Only an even divisor can give a tie, and only between subnormals. A NaN remainder keeps the estimate.
    """
    remainder = fma(-estimate, b, a)
    # Subtracting the bits gives 1 / b up to 13% too large, so this step moves whenever it might have to.
    divisor, two_ones = number_of(b), 0x7F00_0010
    inverse = from_bits(two_ones - to_bits(b)) if divisor is None else 1.125 / divisor
    neighbour = fma(remainder, inverse, estimate)
    limit = abs(remainder)
    if ties:  # An odd estimate loses to an equal remainder.
        limit = abs(from_bits(to_bits(remainder) + (to_bits(estimate) & 1)))
    return where(abs(fma(-neighbour, b, a)) < limit, neighbour, estimate)


def sqrt(x: Expr) -> Expr:
    inverse = rsqrt(x)
    rough = x * inverse
    # A step of Newton's method that aims a little low, to land on the root or on the float below it.
    below = fma(rough, fma(-rough, inverse * 0.5, 0.5 - 2.0**-25), rough)
    above = from_bits(to_bits(below) + 1)
    # Tuckerman's test: the root is nearer to `above` if x > below * above. Underflow keeps the sign.
    is_above = shift_right_logical(to_bits(fma(below, above, -x)), 31)
    # Scaling changes all but zeros and infinity, which are their own roots.
    return where(abs(x * 2.0**24) == x, x, from_bits(to_bits(below) + is_above))


def exp2(x: Expr) -> Expr:
    """The table flushes subnormal results, so these are scaled down from normal ones."""
    is_subnormal = x < -126
    return fast_exp2(fma(is_subnormal, 64, x)) * where(is_subnormal, 2.0**-64, 1.0)
