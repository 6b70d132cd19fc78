"""Floats narrower than BF16, held in registers as FP32: rounding to them, and their codes."""

import math
from typing import NamedTuple

from .expression import Expr, copysign, from_bits, maximum, minimum, shift_right_logical, to_bits, where
from .graph import SIGN

_FRACTION_BITS, _BIAS, _EXPONENT = 23, 127, 0x7F80_0000


class Minifloat(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    largest: float
    saturates: bool
    """Whether a larger value becomes `largest`, and not infinity."""
    first_special: int
    """The first magnitude, as a code, that is infinite or NaN."""

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def _bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    def rounded(self, x: Expr, *, toward_zero: bool = False) -> Expr:
        """To nearest even, with subnormals."""
        size = minimum(abs(x), self.largest if self.saturates or toward_zero else 2 * self.largest)
        binade = maximum(from_bits(to_bits(size) & _EXPONENT), 2.0 ** (1 - self._bias))
        # Adding this pushes the unwanted bits off the end.
        rounder = binade * 2.0 ** (_FRACTION_BITS - self.fraction_bits)
        nearest = size + rounder - rounder
        if toward_zero:
            nearest = where(size < nearest, nearest - binade * 2.0**-self.fraction_bits, nearest)
        if not self.saturates:
            overflows = abs(x) == math.inf if toward_zero else self.largest < nearest
            nearest = where(overflows, math.inf, nearest)
        return copysign(nearest, x)

    def encoded(self, x: Expr) -> Expr:
        """The code of a value that the format holds, with its sign extended."""
        magnitudes = (1 << self.bits - 1) - 1
        scaled = to_bits(abs(x) * 2.0 ** (self._bias - _BIAS))
        code = shift_right_logical(scaled, _FRACTION_BITS - self.fraction_bits) & magnitudes
        return where(x == x, code, magnitudes) | to_bits(x) >> 31 << self.bits - 1

    def decoded(self, code: Expr) -> Expr:
        """Of the low bits of `code`."""
        magnitude = code & (1 << self.bits - 1) - 1
        shifted = magnitude << _FRACTION_BITS - self.fraction_bits
        size = from_bits(shifted) * 2.0 ** (_BIAS - self._bias)
        if self.first_special < 1 << self.bits - 1:
            size = where(magnitude < self.first_special, size, from_bits(shifted | _EXPONENT))
        return from_bits(to_bits(size) | code << 32 - self.bits & SIGN)


HALF = Minifloat(5, 10, 65504.0, False, 0x7C00)
E5M2 = Minifloat(5, 2, 57344.0, True, 0x7C)
E4M3 = Minifloat(4, 3, 448.0, True, 0x7F)
E2M1 = Minifloat(2, 1, 6.0, True, 0x8)
