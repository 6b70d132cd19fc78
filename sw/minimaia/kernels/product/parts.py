"""Factors as sums of two BF16 parts, for products of about twice the precision.

The parts of a row lie side by side along K, so one ordinary product adds up all the terms, small ones first.
"""

import math
from enum import Enum, auto
from functools import cache

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import F16, F32, Format

from ... import vector
from ...base.view import View, subscript
from ...tile import Machine, TileProgram
from ...vector import Expr, Kernel
from ..maps.elementwise import map_elements

PRECISIONS = ("default", "high")
_WIDE = (F32, F16)
_LARGEST_BF16 = (2 - 2**-7) * 2.0**127


class Part(Enum):
    HIGH = auto()
    LOW = auto()
    FINITE = auto()
    """The high part, but 0 for infinity and NaN. It meets the other factor's low part, which may be 0."""


Parts = tuple[Part, ...]


def check_precision(precision: object) -> None:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ShapeError(f"the precision must be {' or '.join(map(repr, PRECISIONS))}, not {precision!r}")


def parts_for(precision: str, x: Format, w: Format) -> tuple[Parts, Parts] | None:
    """What each factor is split into, or `None` if one product of the two will do."""
    terms = [(Part.LOW, Part.FINITE)] * (x in _WIDE) + [(Part.FINITE, Part.LOW)] * (w in _WIDE)
    if precision == "default" or not terms:
        return None
    left, right = zip(*terms, (Part.HIGH, Part.HIGH), strict=True)
    return left, right


def split(machine: Machine, out: View, x: View, parts: Parts) -> TileProgram:
    """out[..., len(parts) * K] = the `parts` of x[..., K], in BF16."""
    depth = x.shape[-1]
    outputs = [subscript(out, (..., slice(n * depth, (n + 1) * depth))) for n in range(len(parts))]
    return map_elements(machine, outputs, _splitting(parts, x.format in _WIDE), x)


@cache
def _splitting(parts: Parts, is_wide: bool) -> Kernel:
    def function(x: Expr) -> tuple[Expr, ...]:
        is_finite = abs(x) < math.inf
        finite = vector.where(is_finite, x, 0.0)
        high = _nearest_bf16(finite) if is_wide else finite
        values = {Part.HIGH: vector.where(is_finite, high, x), Part.LOW: finite - high, Part.FINITE: high}
        return tuple(values[part] for part in parts)

    return vector.assemble(function, ["float"])


def _nearest_bf16(x: Expr) -> Expr:
    """It stays finite. Ties go away from zero, which takes fewer instructions and loses nothing here."""
    clamped = vector.minimum(vector.maximum(x, -_LARGEST_BF16), _LARGEST_BF16)
    return vector.from_bits(vector.to_bits(clamped) + 0x8000 & 0xFFFF_0000)
