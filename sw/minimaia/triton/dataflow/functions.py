"""Elementwise operations, and those of them that the lowering treats in their own ways."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minimaia_hw.spec.isa import Op

from ... import vector as v
from ...vector import Expr
from ...vector.expression import apply
from ...vector.functions import fast_exp2
from ...vector.minifloats import HALF


@dataclass(frozen=True, eq=False)
class Function:
    device: Callable[..., Expr]
    host: Callable[..., Any] | None = None
    """On arrays. No floating-point arithmetic has one."""


SELECT = Function(v.where, np.where)
COPY = Function(operator.pos)
ROUND_TO_BF16 = Function(operator.pos)
"""Its result's stream rounds, at no cost. So it ends a vector program."""
ROUND_TO_F16 = Function(HALF.rounded)

ADD, SUBTRACT, MULTIPLY = map(Function, (operator.add, operator.sub, operator.mul))
FMA, NEGATE, ABSOLUTE = Function(v.fma), Function(operator.neg), Function(abs)
PRODUCT_LESS = Function(lambda a, b, c: v.fma(a, b, -c))
LESS_PRODUCT = Function(lambda a, b, c: v.fma(-a, b, c))
EXP, EXP2 = Function(v.exp), Function(fast_exp2)
MAXIMUM, MINIMUM = Function(v.maximum), Function(v.minimum)
MAXIMUM_NUMBER, MINIMUM_NUMBER = (Function(partial(apply, op)) for op in (Op.MAXNUM, Op.MINNUM))

ADD_PRODUCTS = Function(operator.add)
"""A reduction of a multiplication, with each product fused into its addition."""

INTEGER_ADD = Function(operator.add, np.add)
INTEGER_MAXIMUM, INTEGER_MINIMUM = Function(v.maximum, np.maximum), Function(v.minimum, np.minimum)
AND, OR, XOR = (Function(x, x) for x in (operator.and_, operator.or_, operator.xor))

IDENTITIES: dict[Function, float] = {
    ADD: 0.0,
    ADD_PRODUCTS: 0.0,
    MULTIPLY: 1.0,
    MAXIMUM: -math.inf,
    MINIMUM: math.inf,
    MAXIMUM_NUMBER: math.nan,
    MINIMUM_NUMBER: math.nan,
    INTEGER_ADD: 0,
    INTEGER_MAXIMUM: -(2**31),
    INTEGER_MINIMUM: 2**31 - 1,
    AND: -1,
    OR: 0,
    XOR: 0,
}
"""Of the functions by which the vector unit reduces rows."""
