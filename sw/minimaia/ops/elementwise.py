"""Elementwise ops. They broadcast as numpy does, and take Python numbers beside tensors."""

import operator
from collections.abc import Sequence
from numbers import Integral, Real

from minimaia_hw.spec.formats import F32, I32

from .. import vector
from ..driver.convert import real_array, to_bytes
from ..kernels.elementwise import Constant, map_elements
from ..lowering.vector import kernel_for
from ..tensor import Tensor, empty
from ..vector.assembler import Function
from ..view import parse_format
from .checks import broadcast_shapes, check_tensors, float_format, scheduled

Operand = Tensor | float


def add(a: Operand, b: Operand, *, format: str | None = None) -> Tensor:
    """a + b. The format is "f32" by default, or "i32" if every operand is an integer."""
    return apply("add", operator.add, (a, b), format)


def mul(a: Operand, b: Operand, *, format: str | None = None) -> Tensor:
    return apply("mul", operator.mul, (a, b), format)


def fma(a: Operand, b: Operand, c: Operand, *, format: str = "f32") -> Tensor:
    """a * b + c in FP32, rounded once."""
    return apply("fma", vector.fma, (a, b, c), format)


def relu(x: Tensor, *, format: str | None = None) -> Tensor:
    return apply("relu", vector.relu, (x,), format)


def gelu(x: Tensor, *, format: str = "f32") -> Tensor:
    """The erf form."""
    return apply("gelu", vector.gelu, (x,), format)


def apply(name: str, function: Function, operands: Sequence[Operand], format: str | None) -> Tensor:
    """Make an op of any `minimaia.vector` function that maps elements to one result."""
    others = [operand for operand in operands if not isinstance(operand, Real)]
    check_tensors(name, others or operands)
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    integers = all(tensor.view.format is I32 for tensor in tensors)
    inputs = [x.view if isinstance(x, Tensor) else _constant(x, integers) for x in operands]
    formats = [operand.format for operand in inputs]

    kernel = kernel_for(function, formats)
    if kernel.outputs[0].kind == "float":
        stored = float_format(name, "f32" if format is None else format)
    elif (stored := parse_format("i32" if format is None else format)) is not I32:
        kernel = kernel_for(lambda *values: vector.to_float(function(*values)), formats)  # type: ignore[arg-type]

    result = empty(tensors[0].runtime, broadcast_shapes(name, *(tensor.shape for tensor in tensors)), stored)
    with scheduled(name, result, tensors) as tile:
        map_elements(tile, kernel, [result.view], inputs)
    return result


def _constant(number: float, among_integers: bool) -> Constant:
    format = I32 if among_integers and isinstance(number, Integral) else F32
    value = real_array(number if format is I32 else float(number))
    return Constant(int.from_bytes(to_bytes(value, format), "little"), format)
