"""The interpolation table behind `EXP2`, `RECIP` and `RSQRT`.

A 20-bit position picks a segment with its top 8 bits, and the point within it with the low 12:

    y = base + (slope * (position & 0xFFF) >> 12)      # the shift rounds toward minus infinity
    result = (exponent << 23) + (y << 3)               # y = 2**20 carries into the exponent

A result below 2**23, which would be subnormal, becomes zero. With e the operand's biased exponent and f
the top 20 bits of its fraction:

    EXP2   n = a * 2**20, truncated toward zero; position = n mod 2**20; exponent = 127 + (n >> 20).
           a >= 128 gives infinity and a <= -128 gives +0.
    RECIP  position = f; exponent = 253 - e; the sign is a's. Infinity gives zero.
    RSQRT  position = f, in the table for e's parity; exponent = (380 - e) >> 1. Infinity gives zero.

For `RECIP` and `RSQRT`, zeros and subnormals give infinity with a's sign. Other negative operands of
`RSQRT` give NaN.
"""

from collections.abc import Callable
from enum import IntEnum
from itertools import pairwise

POSITION_BITS = 20
SEGMENT_BITS = 8
OFFSET_BITS = POSITION_BITS - SEGMENT_BITS


class Table(IntEnum):
    EXP2 = 0
    RECIP = 1
    RSQRT_EVEN = 2
    RSQRT_ODD = 3


_FUNCTIONS: dict[Table, Callable[[float], float]] = {
    Table.EXP2: lambda f: 2.0**f,
    Table.RECIP: lambda f: 2 / (1 + f),
    Table.RSQRT_EVEN: lambda f: 2 / (2 + 2 * f) ** 0.5,
    Table.RSQRT_ODD: lambda f: 2 / (1 + f) ** 0.5,
}


def _segments(function: Callable[[float], float]) -> list[tuple[int, int]]:
    # Chords, so that powers of two come out exact.
    count = 1 << SEGMENT_BITS
    knots = [round((function(i / count) - 1) * 2**POSITION_BITS) for i in range(count + 1)]
    return [(left, right - left) for left, right in pairwise(knots)]


SEGMENTS = [segment for table in Table for segment in _segments(_FUNCTIONS[table])]
"""(base, slope), at `table << SEGMENT_BITS | segment`."""
