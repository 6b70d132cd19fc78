"""Casts between types of element."""

from functools import cache, partial

import numpy as np

from ... import vector as v
from ...vector import Expr
from ...vector.integers import float_to_unsigned, unsigned_to_float
from ..dataflow import functions as f
from ..dataflow.arrays import Array
from ..dataflow.functions import Function
from ..dataflow.graph import Graph
from ..dataflow.nodes import Operand, Value
from ..ttir import Operation
from .integers import unsigned, wrapped, zero_extended
from .scalars import FLOAT, MINIFLOATS, SCALARS
from .scope import Scope, runs

_BF16_BITS = -0x1_0000


def rounded(graph: Graph, x: Operand, scalar: str, *, toward_zero: bool = False) -> Operand:
    return x if scalar == "f32" else graph.map(_rounding(scalar, toward_zero), FLOAT, x)


@cache
def _rounding(scalar: str, toward_zero: bool) -> Function:
    if scalar in ("bf16", "f16") and not toward_zero:
        return f.ROUND_TO_BF16 if scalar == "bf16" else f.ROUND_TO_F16
    if scalar == "bf16":
        return Function(lambda x: v.where(x == x, v.from_bits(v.to_bits(x) & _BF16_BITS), np.nan))
    return Function(partial(MINIFLOATS[scalar].rounded, toward_zero=toward_zero))


def bitcast(graph: Graph, x: Operand, old: str, new: str) -> Operand:
    if old == new:
        return x
    if old[0] != "i":
        x = graph.map(_encoding(old), f"int{SCALARS[old].bits}", x)
    return x if new[0] == "i" else graph.map(_decoding(new), FLOAT, x)


@cache
def _encoding(scalar: str) -> Function:
    bits, stored = SCALARS[scalar]

    def device(x: Expr) -> Expr:
        return MINIFLOATS[scalar].encoded(x) if scalar in MINIFLOATS else v.to_bits(x) >> 32 - bits

    return Function(v.to_bits if bits == 32 else device, lambda x: x.astype(stored).view(f"int{bits}"))


@cache
def _decoding(scalar: str) -> Function:
    bits, stored = SCALARS[scalar]

    def device(x: Expr) -> Expr:
        return MINIFLOATS[scalar].decoded(x) if scalar in MINIFLOATS else v.from_bits(x << 32 - bits)

    return Function(v.from_bits if bits == 32 else device, lambda x: x.view(stored).astype(FLOAT))


def _widened(x: Array, is_signed: bool) -> Array:
    if x.dtype.kind == "b":
        return -x.astype(np.int8) if is_signed else x
    return x if is_signed else unsigned(x)


def _extended(x: Expr, bits: int, is_signed: bool) -> Expr:
    if bits == 1:
        return -v.to_int(x) if is_signed else v.to_int(x)
    return x if is_signed else zero_extended(x, bits)


@cache
def conversion(name: str, old: int, new: int) -> Function:
    """Between an integer and another, or a float. `old` and `new` are their widths."""
    is_signed = "si" in name
    if name.startswith("ext"):
        return Function(
            partial(_extended, bits=old, is_signed=is_signed), partial(_widened, is_signed=is_signed)
        )
    if name == "trunci":
        return Function(lambda x: x & 1 != 0, lambda x: x & 1) if new == 1 else Function(
            lambda x: wrapped(x, new), lambda x: x.astype(f"int{new}")
        )  # fmt: skip
    if name.endswith("fp"):
        to_float = v.to_float if is_signed or old < 32 else unsigned_to_float
        return Function(
            lambda x: to_float(_extended(x, old, is_signed)), lambda x: _widened(x, is_signed).astype(FLOAT)
        )
    return Function(lambda x: wrapped(v.to_int(x) if is_signed or new < 32 else float_to_unsigned(x), new))


@runs("arith.extsi arith.extui arith.trunci arith.sitofp arith.uitofp arith.fptosi arith.fptoui")
def _convert(scope: Scope, op: Operation, x: Operand) -> Operand:
    graph, name, new = scope.graph, op.name.partition(".")[2], op.types[-1].scalar
    old_bits, new_bits = SCALARS[op.types[0].scalar].bits, SCALARS[new].bits
    if name.startswith("fp") and new_bits == 64:
        return _whole(graph.known(x), np.int64 if name == "fptosi" else np.uint64)
    if isinstance(x, Value) and (name, old_bits, new_bits) in (("extui", 32, 64), ("uitofp", 64, new_bits)):
        x = graph.known(x)
    result = graph.map(conversion(name, old_bits, new_bits), SCALARS[new].dtype, x)
    return rounded(graph, result, new) if name.endswith("fp") else result


def _whole(x: Array, kind: type[np.int64 | np.uint64]) -> Array:
    """It saturates, and NaN gives 0, as on the device."""
    limits = np.iinfo(kind)
    inside = np.clip(np.nan_to_num(x), limits.min, np.nextafter(np.float32(limits.max), 0)).astype(kind)
    return np.where(x >= limits.max, kind(limits.max), inside).astype(np.int64)


@runs("arith.extf arith.truncf tt.fp_to_fp")
def _resize(scope: Scope, op: Operation, x: Operand) -> Operand:
    old, new = op.types[0].scalar, op.types[-1].scalar
    if SCALARS[old].bits < SCALARS[new].bits:
        return x
    return rounded(scope.graph, x, new, toward_zero=op.attributes.get("rounding") == "rtz")


@runs("tt.bitcast arith.bitcast")
def _bitcast(scope: Scope, op: Operation, x: Operand) -> Operand:
    old, new = op.types[0], op.types[-1]
    return x if old.is_pointer else bitcast(scope.graph, x, old.scalar, new.scalar)
