"""FP32 by way of exact fractions, one value at a time."""

import math
from fractions import Fraction

import numpy as np

from minimaia_hw.spec.formats import CANONICAL_NAN


def floor_log2(x):
    x = abs(Fraction(x))
    guess = x.numerator.bit_length() - x.denominator.bit_length()
    return guess - (x < Fraction(2) ** guess)


def nearest_f32(x):
    """The FP32 value nearest to a fraction, ties to even."""
    if x == 0:
        return 0.0
    step = Fraction(2) ** (max(floor_log2(x), -126) - 23)
    magnitude = round(abs(x) / step) * step
    return math.copysign(math.inf if magnitude >= 2**128 else float(magnitude), -1 if x < 0 else 1)


def bits_of(values):
    """FP32 bits, with every NaN the canonical one."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.array(values, np.float32)
    return np.where(np.isnan(values), np.uint32(CANONICAL_NAN), values.view(np.uint32))
