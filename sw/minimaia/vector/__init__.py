"""Programs for the vector unit, written as Python expressions over rows."""

from .assembler import Kernel, Output, assemble
from .disassembler import disassemble
from .expression import (
    Expr,
    column,
    fma,
    from_bits,
    maximum,
    minimum,
    round_to_int,
    row,
    scalar,
    shift_right_logical,
    to_bits,
    to_float,
    to_int,
    where,
)
from .functions import cos, exp, exp2, gelu, gelu_tanh, log, relu, rsqrt, sigmoid, silu, sin, sqrt, tanh
from .passes import assemble_passes
from .reductions import argmax, dot, max, min, sum

__all__ = [
    "Expr",
    "Kernel",
    "Output",
    "argmax",
    "assemble",
    "assemble_passes",
    "column",
    "cos",
    "disassemble",
    "dot",
    "exp",
    "exp2",
    "fma",
    "from_bits",
    "gelu",
    "gelu_tanh",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "relu",
    "round_to_int",
    "row",
    "rsqrt",
    "scalar",
    "shift_right_logical",
    "sigmoid",
    "silu",
    "sin",
    "sqrt",
    "sum",
    "tanh",
    "to_bits",
    "to_float",
    "to_int",
    "where",
]
