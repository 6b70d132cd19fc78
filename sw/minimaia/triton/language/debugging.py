"""`device_print` and `device_assert`. Both read their operands back."""

import numpy as np

from minimaia_hw.spec.errors import Error

from ..dataflow.nodes import Operand
from ..ttir import Operation, strings
from .integers import unsigned
from .scalars import SCALARS
from .scope import Scope, runs


@runs("tt.assert", has_effect=True)
def _assert(scope: Scope, op: Operation, condition: Operand) -> list[Operand]:
    if not scope.graph.known(condition).all():
        raise Error(f"the assertion failed: {strings(op)[0]}")
    return []


@runs("tt.print", has_effect=True)
def _print(scope: Scope, op: Operation, *operands: Operand) -> list[Operand]:
    prefix, signs = strings(op)[0], op.attributes["isSigned"].split(", ")
    if not operands:
        print(f"pid {scope.program} {prefix.strip()}")
    for number, operand in enumerate(operands):
        values, scalar = scope.graph.known(operand), SCALARS[op.types[number - len(operands)].scalar]
        name = f"(operand {number}) " * (len(operands) > 1)
        if is_hex := op.attributes["hex"] == "true":
            values = values.astype(scalar.stored).view(f"uint{8 * scalar.size}")
        elif values.dtype.kind != "f" and signs[number] == "0":
            values = unsigned(values)
        for index, value in np.ndenumerate(values):
            text = (
                f"{value:#0{2 + 2 * scalar.size}x}"
                if is_hex
                else f"{value:f}"
                if values.dtype.kind == "f"
                else value
            )
            print(f"pid {scope.program} idx ({', '.join(map(str, index))}){prefix}{name}{text}")
    return []
