"""Pieces of floating-point logic that several units share."""

from amaranth import Cat, Const, Module, Mux
from amaranth.lib import data

from ..spec.formats import CANONICAL_NAN
from .logic import Expression, wire

FP32 = data.StructLayout({"fraction": 23, "exponent": 8, "sign": 1})
INFINITY = 0x7F80_0000
ONE = 0x3F80_0000


def is_nan(value: Expression) -> Expression:
    return value[23:31].all() & value[:23].any()


def is_infinite(value: Expression) -> Expression:
    return value[23:31].all() & ~value[:23].any()


def signed_infinity(sign: Expression) -> Expression:
    return Cat(Const(INFINITY, 31), sign)


def round_to_bf16(value: Expression) -> Expression:
    """FP32 to BF16, to nearest even."""
    up = value[15] & (value[16] | value[:15].any())
    return Mux(is_nan(value), CANONICAL_NAN >> 16, (value[16:] + up)[:16])


def widen_bf16(value: Expression) -> Expression:
    return Cat(Const(0, 16), value)


def normalise(m: Module, value: Expression, steps: tuple[int, ...]) -> tuple[Expression, Expression]:
    """Shift left by each of `steps`, falling powers of two, that loses no set bit.

    Returns the result and one bit for each step, the last step's lowest.
    """
    taken: list[Expression] = []
    for step in steps:
        empty = wire(m, ~value[-step:].any())
        value = wire(m, Mux(empty, value.shift_left(step)[: len(value)], value))
        taken.insert(0, empty)
    return value, Cat(taken)
