"""Stages of Batcher's bitonic network, on many short sequences at once: one to a lane.

An element is a key, which orders as an int, and a tag: twice its index, plus 1 for a negative zero. No two
tags are equal, so every network gives the one stable order.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from minimaia_hw.spec.config import VECTOR_WIDTH, Config
from minimaia_hw.spec.formats import I32

from ... import vector as v
from ...base.cutting import even
from ...base.reshaping import merge_axes
from ...base.view import View
from ...tile import Machine, Task, TileProgram
from ...vector import Expr, Kernel
from ...vector.graph import SIGN
from ..operands import run_flat
from .elementwise import block_elements

LAST = 2**31 - 1
"""The key and the tag of padding."""


class Stage(NamedTuple):
    bit: int
    """It compares the elements whose positions differ in this bit."""
    level: int
    """Runs of 2**level go up and down in turn. A run that is the whole sequence goes as the caller asks."""
    prunes: bool = False
    """Whether only the smaller of each pair stays."""


class Order(NamedTuple):
    is_float: bool
    descending: bool


def longest_sequence(config: Config) -> int:
    return 1 << (block_elements(config) // VECTOR_WIDTH).bit_length() - 1


def selection(length: int, kept: int) -> tuple[Stage, ...]:
    """Stages that leave the `kept` smallest in order. Both are powers of two."""
    top = kept.bit_length() - 1
    stages = [Stage(bit, level) for level in range(1, top + 1) for bit in reversed(range(level))]
    for _ in range(length.bit_length() - 1 - top):
        stages += [Stage(top, top + 1, prunes=True), *(Stage(bit, top) for bit in reversed(range(top)))]
    return tuple(stages)


def exchange(
    machine: Machine,
    outs: tuple[View, View],
    sources: tuple[View, ...],
    indices: View,
    length: int,
    stages: Sequence[Stage],
    order: Order,
    reverses: bool,
    finishes: bool,
) -> TileProgram:
    """Run `stages` along the last axis, which is padded to `length`.

    The sources are keys and tags, or else values, whose `indices` are the offsets of that view. The results
    are keys and tags, or if it `finishes`, values and indices.
    """
    views = [*outs, indices, *sources]
    shape, strides = merge_axes(outs[0].shape[:-1], [x.strides[:-1] for x in views])
    shape, strides = (1, *shape), [(0, *own) for own in strides]
    dense = sources[0].format.block_bytes
    axis = max(
        range(len(shape)), key=lambda i: (min(shape[i], VECTOR_WIDTH), strides[3][i] == dense, shape[i])
    )
    stacks = [
        x.laid_out((*shape, x.shape[-1]), (*own, x.strides[-1])).swap(axis, -2).swap()
        for x, own in zip(views, strides, strict=True)
    ]
    *batch, _, count = stacks[0].shape
    lanes = even(count, block_elements(machine.config) // length, VECTOR_WIDTH, machine.tiles)

    def tasks() -> Iterator[Task]:
        for item, first in product(product(*map(range, batch)), range(0, count, lanes)):
            task = Task(machine)
            values, places, own, *given = (x.pick(item).block(0, length, first, lanes) for x in stacks)
            pair = _loaded(task, given, own, length, order)
            for stage in stages:
                pair = _compared(task, pair, stage, reverses)
            pair = [x.block(0, values.shape[0], 0, lanes) for x in pair]
            if finishes:
                results = [task.buffer(x.shape, x.format, packed=True) for x in (values, places)]
                run_flat(task, leaving(order), results, pair)
                pair = results
            task.store(values, pair[0])
            task.store(places, pair[1])
            yield task

    return TileProgram(tasks())


def _loaded(task: Task, sources: list[View], indices: View, length: int, order: Order) -> list[View]:
    count, lanes = sources[0].shape
    pair = [task.buffer((length, lanes), I32, packed=True) for _ in range(2)]
    parts = [x.block(0, count, 0, lanes) for x in pair]
    for buffer in pair if count < length else ():
        task.fill(buffer.block(count, length, 0, lanes), LAST)
    if len(sources) == 1:
        task.load(values := task.buffer((count, lanes), sources[0].format, packed=True), sources[0])
        task.vector(_entering(order, indices.strides[1]), parts, [values], scalar=indices.address)
    else:
        for part, source in zip(parts, sources, strict=True):
            task.load(part, source)
    return pair


def _compared(task: Task, pair: list[View], stage: Stage, reverses: bool) -> list[View]:
    """A row of each command is one run of elements, in all the lanes."""
    length, lanes = pair[0].shape
    rows, width = length >> stage.bit + 1, lanes << stage.bit
    results = [task.buffer((length >> stage.prunes, lanes), I32, packed=True) for _ in pair]

    def runs(buffer: View, every: int) -> list[View]:
        size = width * I32.block_bytes
        return [
            buffer.at(n * size).laid_out((rows, width), (every * size, I32.block_bytes)) for n in range(every)
        ]

    keys, tags = (runs(x, 2) for x in pair)
    if stage.prunes:
        run_flat(task, _smaller(), [runs(x, 1)[0] for x in results], [*keys, *tags])
        return results
    down = 1 << stage.level - stage.bit - 1
    has_many = down < rows >= task.config.vector_lanes // 2
    for kernel, result, inputs in zip(_swapping(has_many), results, (keys, [*keys, *tags]), strict=True):
        if has_many:
            task.vector(kernel, runs(result, 2), inputs, scalar=down)
        for row in () if has_many else range(0, rows, down):
            outputs, own = (
                [x.block(row, down, 0, width) for x in views] for views in (runs(result, 2), inputs)
            )
            goes_down = row & down if down < rows else reverses
            run_flat(task, kernel, outputs[:: -1 if goes_down else 1], own)
    return results


def _comes_first(a: Expr, b: Expr, a_tag: Expr, b_tag: Expr) -> Expr:
    return v.where(a == b, a_tag < b_tag, a < b)


@cache
def _smaller() -> Kernel:
    def function(*x: Expr) -> tuple[Expr, Expr]:
        return v.where(_comes_first(*x), x[0], x[1]), v.where(_comes_first(*x), x[2], x[3])

    return v.assemble(function, ["int"] * 4)


@cache
def _swapping(alternates: bool) -> tuple[Kernel, Kernel]:
    """For the keys, and for the tags. If it `alternates`, the rows that have the scalar's bit go down."""

    def placed(first: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        first = first ^ (v.row() & v.scalar("int") == v.scalar("int")) if alternates else first
        return v.where(first, a, b), v.where(first, b, a)

    keys = v.assemble(lambda a, b: placed(a < b, a, b), ["int"] * 2)
    return keys, v.assemble(lambda *x: placed(_comes_first(*x), *x[2:]), ["int"] * 4)


def _flipped(bits: Expr, order: Order, is_negative: Expr) -> Expr:
    """From a value's bits to its key, or back."""
    flips = -order.descending
    return bits ^ (v.where(is_negative, flips ^ LAST, flips) if order.is_float else flips)


@cache
def _entering(order: Order, lane_step: int) -> Kernel:
    """Each row is a position, and the scalar is the first index."""

    def function(x: Expr) -> tuple[Expr, Expr]:
        bits, tag = v.to_bits(x), (v.row() + v.scalar("int")) * 2
        if order.is_float:
            # Adding zero leaves one zero, and one NaN, which is above infinity.
            bits, tag = v.to_bits(x + 0.0), v.where(bits == SIGN, tag + 1, tag)
        key = _flipped(bits, order, x < 0)
        return key, tag + v.column() * (2 * lane_step) if lane_step else tag

    return v.assemble(function, ["float"])


@cache
def leaving(order: Order) -> Kernel:
    """From keys and tags to values and indices."""

    def function(key: Expr, tag: Expr) -> tuple[Expr, Expr]:
        bits = _flipped(key, order, key > -1 if order.descending else key < 0)
        return bits | tag << 31 if order.is_float else bits, tag >> 1

    return v.assemble(function, ["int"] * 2)
