import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.spec.isa import Op
from minimaia_hw.spec.tables import SEGMENTS, Table
from minimaia_sim.golden.vector import ONE, SIGN, operate
from verif import corners
from verif.golden.exact import bits_of, nearest_f32


def f(bits):
    return float(np.uint32(bits).view(np.float32))


def i(bits):
    return (bits ^ 2**31) - 2**31


def fma(a, b, c):
    if not math.isfinite(a * b + c) or a * b + c == 0:
        return a * b + c  # The product is exact, so a float64 zero is a true one, with the right sign.
    return nearest_f32(Fraction(a * b) + Fraction(c))


def numbers(x, y):
    """The pair, with the other in place of a NaN."""
    return (y, y) if math.isnan(x) else (x, x) if math.isnan(y) else (x, y)


def extremum(choose, a, b):
    return (
        math.nan if math.isnan(a) or math.isnan(b) else choose(a, b, key=lambda x: (x, math.copysign(1, x)))
    )


def to_int(rounding, x):
    return 0 if math.isnan(x) else rounding(min(max(x, -(2**31)), 2**31 - 1))


def interpolate(table, position, exponent):
    base, slope = SEGMENTS[table * 256 + position // 4096]
    result = exponent * 2**23 + (base + slope * (position % 4096) // 4096) * 8
    return f(result) if result >= 2**23 else 0.0


def exp2(x):
    if not abs(x) < 128:
        return x if math.isnan(x) else math.inf if x > 0 else 0.0
    whole, position = divmod(math.trunc(x * 2**20), 2**20)
    return interpolate(Table.EXP2, position, 127 + whole)


def inverse(a, root):
    x, e, position = f(a), a >> 23 & 255, a >> 3 & 0xFFFFF
    if e == 0:
        return math.copysign(math.inf, x)
    if not math.isfinite(x) or (root and x < 0):
        return math.nan if root and x < 0 else 1 / x
    if root:
        return interpolate(Table.RSQRT_ODD if e % 2 else Table.RSQRT_EVEN, position, (380 - e) // 2)
    return math.copysign(interpolate(Table.RECIP, position, 253 - e), x)


# Floats stand for their bits.
SCALAR = {
    Op.FMA: lambda a, b, c: fma(f(a), f(b), f(c)),
    Op.MOV: lambda a, b, c: a,
    Op.MIN: lambda a, b, c: extremum(min, f(a), f(b)),
    Op.MAX: lambda a, b, c: extremum(max, f(a), f(b)),
    Op.MINNUM: lambda a, b, c: extremum(min, *numbers(f(a), f(b))),
    Op.MAXNUM: lambda a, b, c: extremum(max, *numbers(f(a), f(b))),
    Op.LT: lambda a, b, c: float(f(a) < f(b)),
    Op.LE: lambda a, b, c: float(f(a) <= f(b)),
    Op.EQ: lambda a, b, c: float(f(a) == f(b)),
    Op.SELECT: lambda a, b, c: b if a % 2**31 else c,
    Op.IADD: lambda a, b, c: a + b,
    Op.ISUB: lambda a, b, c: a - b,
    Op.IMUL: lambda a, b, c: a * b,
    Op.ILT: lambda a, b, c: float(i(a) < i(b)),
    Op.IEQ: lambda a, b, c: float(a == b),
    Op.AND: lambda a, b, c: a & b,
    Op.OR: lambda a, b, c: a | b,
    Op.XOR: lambda a, b, c: a ^ b,
    Op.SHL: lambda a, b, c: a << b % 32,
    Op.SHR: lambda a, b, c: a >> b % 32,
    Op.SAR: lambda a, b, c: i(a) >> b % 32,
    Op.I2F: lambda a, b, c: nearest_f32(i(a)),
    Op.F2I: lambda a, b, c: to_int(round, f(a)),
    Op.TRUNC: lambda a, b, c: to_int(math.trunc, f(a)),
    Op.EXP2: lambda a, b, c: exp2(f(a)),
    Op.RECIP: lambda a, b, c: inverse(a, root=False),
    Op.RSQRT: lambda a, b, c: inverse(a, root=True),
}


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_equals_a_scalar_statement(op, rng):
    operands = corners.vector_operands(rng, op, 20_000 if op == Op.FMA else 2000)
    results = list(map(SCALAR[op], *(x.tolist() for x in operands)))
    expected = bits_of(results) if isinstance(results[0], float) else [x % 2**32 for x in results]
    assert_array_equal(operate(op, *operands), expected)


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80),
        (1 + 2.0**-12, 1 + 3 * 2.0**-12, -(2.0**-80)),
        (2.0**-75 * (1 + 2.0**-23), 2.0**-75 * (1 - 2.0**-23), 2.0**-127 + 2.0**-149),
    ],
)
def test_fma_rounds_once_where_float64_would_round_twice(a, b, c):
    assert bits_of(fma(a, b, c)) != bits_of(a * b + c)
    assert operate(Op.FMA, *bits_of([a, b, c])) == bits_of(fma(a, b, c))


@pytest.mark.parametrize("spread", [False, True], ids=["constant", "array"])
@pytest.mark.parametrize("name", ["f32_add", "f32_mul", "f32_mulAdd", "i32_to_f32"])
def test_equals_testfloat(name, spread):
    *operands, expected = corners.berkeley_cases(name)
    if name in ("f32_add", "f32_mul"):
        slot, constant = (1, ONE) if name == "f32_add" else (2, SIGN)
        operands.insert(slot, np.full_like(expected, constant) if spread else constant)
    result = operate(Op.I2F if name == "i32_to_f32" else Op.FMA, *operands)
    assert_array_equal(result, bits_of(expected.view(np.float32)))
