"""Finds the end of a block that a mask has made the same in every column, and that a sum can do without."""

from collections.abc import Hashable
from enum import Flag, auto
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..dataflow import functions as f
from ..dataflow.arrays import Array, bits_of
from ..dataflow.nodes import Constant, Load, Map, Node
from .fusion import chosen, operand_of


class May(Flag):
    """What a value may be."""

    ZERO = auto()
    NOT_FINITE = auto()
    OTHER = auto()


ANYTHING = May.ZERO | May.NOT_FINITE | May.OTHER
_CONVERSIONS = (f.NEGATE, f.ABSOLUTE, f.ROUND_TO_BF16, f.ROUND_TO_F16)


class Padding(NamedTuple):
    start: int
    """From this column on, each row repeats one value."""
    may: May = ANYTHING
    bits: int | None = None
    """That value, if it is known and the same in all rows."""


def padding_of(node: Node, positions: Array, seen: dict[Hashable, Padding] | None = None) -> Padding:
    seen = {} if seen is None else seen
    if (key := (node, positions.shape, positions.tobytes())) not in seen:
        seen[key] = _padding(node, positions, seen)
    return seen[key]


def _padding(node: Node, positions: Array, seen: dict[Hashable, Padding]) -> Padding:
    width = positions.shape[1]
    if isinstance(node, Constant):
        bits = bits_of(node.stacked()[positions])
        is_uniform = (bits[:, -1] == bits[0, -1]).all()
        return (
            _known(_repeats_from(bits), int(bits[0, -1]), node)
            if is_uniform
            else Padding(_repeats_from(bits))
        )
    if isinstance(node, Load) and (node.stacked()[positions[:, -1]] < 0).all():
        return _known(_repeats_from(node.stacked()[positions]), node.other, node)
    if (start := _repeats_from(positions)) < width - 1 or not isinstance(node, Map):
        return Padding(start if start < width - 1 else width)

    if chosen(node, positions[:, -1:]):
        condition = padding_of(*operand_of(node, 0, positions), seen)
        branch = padding_of(*operand_of(node, 1 if condition.bits else 2, positions), seen)
        return branch._replace(start=max(condition.start, branch.start))
    operands = []
    for number in range(len(node.args)):
        operands.append(padding_of(*operand_of(node, number, positions), seen))
        if operands[-1].start == width:
            return Padding(width)
    return Padding(max(x.start for x in operands), _result(node.function, [x.may for x in operands]))


def _repeats_from(matrix: Array) -> int:
    changes = np.flatnonzero((matrix != matrix[:, -1:]).any(0))
    return int(changes[-1]) + 1 if len(changes) else 0


def _known(start: int, bits: int, node: Node) -> Padding:
    value = np.uint32(bits).view(np.int32 if node.dtype.kind == "i" else np.float32)
    return Padding(
        start, May.ZERO if value == 0 else May.OTHER if np.isfinite(value) else May.NOT_FINITE, bits
    )


def _result(function: f.Function, operands: list[May]) -> May:
    if function in (f.FMA, f.PRODUCT_LESS, f.LESS_PRODUCT):
        return _result(f.ADD, [_result(f.MULTIPLY, operands[:2]), operands[2]])
    either = reduce(May.__or__, operands)
    if function in (f.ADD, f.SUBTRACT, f.MULTIPLY) and May.NOT_FINITE in operands:
        return May.NOT_FINITE
    if function in (f.ADD, f.SUBTRACT, f.MULTIPLY, *_CONVERSIONS) and May.OTHER not in either:
        return either
    if function is f.MULTIPLY and any(May.OTHER not in x for x in operands):
        return May.ZERO | May.NOT_FINITE
    if function in (f.EXP, f.EXP2) and either is May.NOT_FINITE:
        return May.ZERO | May.NOT_FINITE
    return ANYTHING
