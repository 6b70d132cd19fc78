"""Sorting floating-point results into the bins of test points, and cases that fill them."""

import numpy as np

from verif import corners

CLASSES = ("zero", "subnormal", "normal", "infinite", "NaN")
ROUNDINGS = ("exact", "down", "up", "tie down", "tie up")
"""Of the magnitude."""


def values(bits):
    """float64 for FP32 bits."""
    with np.errstate(invalid="ignore"):
        return np.asarray(bits).astype(np.uint32).view(np.float32).astype(np.float64)


def classes(bits, emin=-126):
    size = np.abs(values(bits))
    return np.select([size == 0, size < 2.0**emin, size < np.inf, size == np.inf], CLASSES[:4], "NaN")


def exponents(numbers):
    """floor(log2 |x|), which is -inf for a zero."""
    with np.errstate(all="ignore"):
        return np.floor(np.log2(np.abs(numbers)))


def roundings(exact, bits, fraction_bits=23, emin=-126):
    """How the float64 `exact` became the FP32 `bits`, or "" if not by rounding."""
    with np.errstate(all="ignore"):
        step = np.exp2(np.maximum(exponents(exact), emin) - fraction_bits)
        error = (np.abs(values(bits)) - np.abs(exact)) / step
    tests = [
        error == 0,
        error == -0.5,
        error == 0.5,
        np.abs(error + 0.25) < 0.25,
        np.abs(error - 0.25) < 0.25,
    ]
    return np.select(tests, ["exact", "tie down", "tie up", "down", "up"], "")


def exact_sum(a, b):
    """a + b where float64 holds it, and NaN elsewhere."""
    with np.errstate(all="ignore"):
        total = a + b
        return np.where((total - a == b) & (total - b == a), total, np.nan)


def narrowing_cases(rng, count):
    """FP32 bits for rounding to BF16: every special value, ties that any one bit breaks, and then any."""
    ties = np.uint32([0x3F80_8000, 0x3F81_8000])[:, None] + np.uint32([0, *(1 << n for n in range(15))])
    return np.r_[corners.SPECIAL_BITS, ties.ravel(), corners.float_bits(rng, count)][:count]
