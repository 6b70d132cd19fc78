"""The vector unit's operations, on arrays of 32-bit patterns."""

from collections.abc import Callable

import numpy as np

from minimaia_hw.spec.formats import CANONICAL_NAN
from minimaia_hw.spec.isa import OPS, Op
from minimaia_hw.spec.tables import OFFSET_BITS, POSITION_BITS, SEGMENT_BITS, SEGMENTS, Table

SIGN = np.uint32(0x8000_0000)
MAGNITUDE = np.uint32(0x7FFF_FFFF)
ONE = np.uint32(0x3F80_0000)
_INFINITY = np.uint32(0x7F80_0000)
_NAN = np.uint32(CANONICAL_NAN)
_BASES, _SLOPES = np.array(SEGMENTS, np.int32).T.copy()

Bits = np.ndarray


def operate(op: Op, a: Bits, b: Bits | None = None, c: Bits | None = None) -> Bits:
    """The uint32 result of `op` on uint32 operands, which broadcast. Unread ones are ignored."""
    operands = [np.atleast_1d(np.asarray(x, np.uint32)) for x in (a, b, c)[: OPS[op][0]]]
    with np.errstate(all="ignore"):
        return OPERATIONS[op](*operands)


def _f(bits: Bits) -> np.ndarray:
    return bits.view(np.float32)


def _i(bits: Bits) -> np.ndarray:
    return bits.view(np.int32)


def _canonical(values: np.ndarray) -> Bits:
    bits = values.view(np.uint32)
    bits[np.isnan(values)] = _NAN
    return bits


def _fma(a: Bits, b: Bits, c: Bits) -> Bits:
    # Plain sums and products are most of what programs ask for, and FP32 itself gets them right.
    if b.size == 1 and b.item() == ONE and b.ndim <= a.ndim:
        return _canonical(_f(a) + _f(c))
    if c.size == 1 and c.item() == SIGN and c.ndim <= a.ndim:
        return _canonical(_f(a) * _f(b))

    product, addend = _f(a).astype(np.float64) * _f(b).astype(np.float64), _f(c).astype(np.float64)
    total = product + addend
    result = total.astype(np.float32)
    # The product is exact. Rounding the sum twice can only go wrong if the first rounding gave an FP32 tie.
    tie = total.view(np.int64).astype(np.int32) & 0x1FFF_FFFF == 0x1000_0000
    tie |= (np.abs(result) <= np.float32(2.0**-126)) & (total != 0)
    if tie.any():
        where = np.unravel_index(np.flatnonzero(tie), tie.shape)
        product, addend = (np.broadcast_to(x, tie.shape)[where] for x in (product, addend))
        result[where] = _sum_to_odd(product, addend)
    return _canonical(result)


def _sum_to_odd(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """x + y in float64, taking the odd neighbour if inexact, which a second rounding cannot get wrong."""
    total = x + y
    y_part = total - x
    error = (x - (total - y_part)) + (y - y_part)
    wrong = (error != 0) & (total.view(np.int64) & 1 == 0)
    odd: np.ndarray = np.where(wrong, np.nextafter(total, error * np.inf), total)
    return odd


def _extremum(choose: np.ufunc, merge: np.ufunc) -> Callable[[Bits, Bits], Bits]:
    # Floats that are equal differ at most in the sign of a zero, which merging their bits settles.
    return lambda a, b: _canonical(np.where(_f(a) == _f(b), _f(merge(a, b)), choose(_f(a), _f(b))))


_min, _max = _extremum(np.minimum, np.bitwise_or), _extremum(np.maximum, np.bitwise_and)


def _ignoring_nan(extremum: Callable[[Bits, Bits], Bits]) -> Callable[[Bits, Bits], Bits]:
    # Not numpy's fmin and fmax, for which a signalling NaN may count.
    return lambda a, b: extremum(np.where(np.isnan(_f(a)), b, a), np.where(np.isnan(_f(b)), a, b))


def _select(a: Bits, b: Bits, c: Bits) -> Bits:
    return np.where(a & MAGNITUDE != 0, b, c)


def _to_int(whole: np.ndarray) -> Bits:
    clipped = np.clip(np.where(np.isnan(whole), 0, whole).astype(np.float64), -(2**31), 2**31 - 1)
    bits: Bits = clipped.astype(np.int32).view(np.uint32)
    return bits


def _interpolate(table: np.ndarray | int, position: np.ndarray, exponent: np.ndarray) -> Bits:
    segment = table << SEGMENT_BITS | position >> OFFSET_BITS
    offset = position & (1 << OFFSET_BITS) - 1
    y = _BASES.take(segment) + (_SLOPES.take(segment) * offset >> OFFSET_BITS)
    result = (exponent << 23) + (y << 23 - POSITION_BITS)
    result *= result >= 1 << 23
    bits: Bits = result.view(np.uint32)
    return bits


def _exp2(a: Bits) -> Bits:
    n = (np.clip(_f(a), -128, 128) * (1 << POSITION_BITS)).astype(np.int32)
    # The table itself gives infinity at 128, and zero at -128.
    result = _interpolate(int(Table.EXP2), n & (1 << POSITION_BITS) - 1, 127 + (n >> POSITION_BITS))
    result[np.isnan(_f(a))] = _NAN
    return result


def _fields(a: Bits) -> tuple[np.ndarray, np.ndarray]:
    return _i(a) >> 23 & 0xFF, (_i(a) & 0x7F_FFFF) >> 23 - POSITION_BITS


def _recip(a: Bits) -> Bits:
    exponent, position = _fields(a)
    result = _interpolate(int(Table.RECIP), position, 253 - exponent)
    result[exponent == 0] = _INFINITY
    result |= a & SIGN
    result[np.isnan(_f(a))] = _NAN
    return result


def _rsqrt(a: Bits) -> Bits:
    exponent, position = _fields(a)
    result = _interpolate(int(Table.RSQRT_EVEN) + (exponent & 1), position, 380 - exponent >> 1)
    result[a == _INFINITY] = 0
    result[a > _INFINITY] = _NAN
    return np.where(exponent == 0, a & SIGN | _INFINITY, result)


OPERATIONS: dict[Op, Callable[..., Bits]] = {
    Op.FMA: _fma,
    Op.MOV: lambda a: a,
    Op.MIN: _min,
    Op.MAX: _max,
    Op.LT: lambda a, b: (_f(a) < _f(b)) * ONE,
    Op.LE: lambda a, b: (_f(a) <= _f(b)) * ONE,
    Op.EQ: lambda a, b: (_f(a) == _f(b)) * ONE,
    Op.SELECT: _select,
    Op.IADD: np.add,
    Op.ISUB: np.subtract,
    Op.IMUL: np.multiply,
    Op.ILT: lambda a, b: (_i(a) < _i(b)) * ONE,
    Op.IEQ: lambda a, b: (a == b) * ONE,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: lambda a, b: a << (b & 31),
    Op.SHR: lambda a, b: a >> (b & 31),
    Op.SAR: lambda a, b: (_i(a) >> _i(b & 31)).view(np.uint32),
    Op.I2F: lambda a: _i(a).astype(np.float32).view(np.uint32),
    Op.F2I: lambda a: _to_int(np.rint(_f(a))),
    Op.TRUNC: lambda a: _to_int(np.trunc(_f(a))),
    Op.EXP2: _exp2,
    Op.RECIP: _recip,
    Op.RSQRT: _rsqrt,
    Op.MINNUM: _ignoring_nan(_min),
    Op.MAXNUM: _ignoring_nan(_max),
}
"""Each takes just the uint32 arrays that it reads, and may raise numpy's floating-point warnings."""
