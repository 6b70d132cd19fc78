"""Integer arithmetic that the vector unit has no instruction for. Unsigned numbers are 32 bits of an int."""

from .expression import Expr, fma, shift_right_logical, to_int, where
from .functions import reciprocal
from .graph import SIGN

_HALF = 0xFFFF
_SHORTFALL = 1 - 2.0**-15
"""It outweighs every rounding, so that an estimate of a quotient is never too large."""


def unsigned_below(a: Expr, b: Expr) -> Expr:
    return (a ^ SIGN) < (b ^ SIGN)


def unsigned_to_float(x: Expr) -> Expr:
    return fma(shift_right_logical(x, 16), 2.0**16, x & _HALF)


def float_to_unsigned(x: Expr) -> Expr:
    return where(x < 2.0**31, to_int(x), to_int(x - 2.0**31) ^ SIGN)


def multiply_high(a: Expr, b: Expr) -> Expr:
    """The top 32 bits of the unsigned product."""
    (a_high, a_low), (b_high, b_low) = ((shift_right_logical(x, 16), x & _HALF) for x in (a, b))
    middle = a_high * b_low + shift_right_logical(a_low * b_low, 16)
    other = a_low * b_high + (middle & _HALF)
    return a_high * b_high + shift_right_logical(middle, 16) + shift_right_logical(other, 16)


def unsigned_divide(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient and the remainder. Each estimate gains 14 bits, and the last leaves it at most 1 short."""
    inverse = reciprocal(unsigned_to_float(b)) * _SHORTFALL
    quotient = float_to_unsigned(unsigned_to_float(a) * inverse)
    for _ in range(2):
        quotient += to_int(unsigned_to_float(a - quotient * b) * inverse)
    quotient = where(unsigned_below(a - quotient * b, b), quotient, quotient + 1)
    return quotient, a - quotient * b


def signed_divide(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """As in C: the quotient goes toward zero, and the remainder has the sign of `a`."""
    quotient, remainder = unsigned_divide(abs(a), abs(b))
    return where((a ^ b) < 0, -quotient, quotient), where(a < 0, -remainder, remainder)


def count_ones(x: Expr) -> Expr:
    x -= shift_right_logical(x, 1) & 0x5555_5555
    x = (x & 0x3333_3333) + (shift_right_logical(x, 2) & 0x3333_3333)
    return shift_right_logical((x + shift_right_logical(x, 4) & 0x0F0F_0F0F) * 0x0101_0101, 24)


def count_leading_zeros(x: Expr) -> Expr:
    for distance in (1, 2, 4, 8, 16):
        x |= shift_right_logical(x, distance)
    return count_ones(~x)
