"""Python functions of vector expressions, assembled once for the operands that they are called on."""

from collections.abc import Collection, Hashable, Sequence

from minimaia_hw.spec.formats import I32, Format

from ..vector import Kernel, assemble_passes
from ..vector.assembler import Function, trace
from ..vector.passes import Plan
from ..view import Shape

_KEPT_PLANS = 256
_plans: dict[Hashable, Plan] = {}


def kinds_of(formats: Sequence[Format], shapes: Sequence[Shape], per_row: Collection[int] = ()) -> list[str]:
    """An operand is read once a row if it broadcasts along the rows, or if its number is in `per_row`."""
    wide = [bool(shape) and shape[-1] != 1 for shape in shapes]
    return [
        _kind(format) + ("_row" if number in per_row or (any(wide) and not wide[number]) else "")
        for number, format in enumerate(formats)
    ]


def plan_for(function: Function, kinds: Sequence[str]) -> Plan:
    # The key is the expression, not the function: a value that it closes over may have changed.
    key = (len(kinds), *((result.node, result.kind) for result in trace(function, kinds)))
    if (plan := _plans.get(key)) is None:
        if len(_plans) >= _KEPT_PLANS:
            _plans.clear()
        plan = _plans[key] = assemble_passes(function, kinds)
    return plan


def kernel_for(function: Function, formats: Sequence[Format]) -> Kernel:
    """For an elementwise function that reads each of its inputs, which have these formats."""
    (only,) = plan_for(function, [_kind(format) for format in formats]).passes
    return only.kernel


def _kind(format: Format) -> str:
    return "int" if format is I32 else "float"
