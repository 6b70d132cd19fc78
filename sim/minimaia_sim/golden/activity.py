"""What a command adds to its own node's counters of activity, found without running it."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.commands import (
    MAX_BLOCK,
    STREAMS,
    AnyEngine,
    Body,
    Dma,
    DmaMode,
    Engine,
    LoadProgram,
    Matmul,
    Stream,
    Vector,
)
from minimaia_hw.spec.config import RUN, VECTOR_WIDTH, Config
from minimaia_hw.spec.formats import BY_CODE, F32
from minimaia_hw.spec.isa import INSTRUCTION_BYTES, Instruction, Source
from minimaia_hw.spec.rates import rate

from .words import words_touched


class Activity(NamedTuple):
    """In the order of `registers.ACTIVITY_COUNTERS`."""

    macs: int = 0
    macs_2x: int = 0
    macs_4x: int = 0
    vector_ops: int = 0
    sram_words: int = 0


class _Access(NamedTuple):
    """An instruction's use of a stream."""

    stream: int
    in_loop: bool
    writes: bool


def activity_of(
    config: Config, engine: AnyEngine, body: Body, instructions: Sequence[int] = (), *, node: int = 0
) -> Activity:
    """Of a valid command. Addresses matter only modulo a word. `Far` counts the words on another node.

    It equals the RTL's count. Only a `Vector` needs its tile's `instructions` for that: without them, its
    SRAM words assume that each stream that is not blank is read or written once.
    """
    word = config.word_bytes
    match body:
        case Dma():
            return Activity(sram_words=_transfer_words(word, body, engine == Engine.DMA_IN))
        case Matmul():
            macs = body.m * body.n * body.k
            speed = rate(config, BY_CODE[body.a_format], BY_CODE[body.b_format])
            return Activity(macs, macs * (speed == 2), macs * (speed == 4), 0, _product_words(config, body))
        case Vector():
            in_a_row = VECTOR_WIDTH * (body.setup + body.finish) + body.cols * body.body
            return Activity(0, 0, 0, body.rows * in_a_row, _vector_words(config, node, body, instructions))
        case LoadProgram():
            size = INSTRUCTION_BYTES
            return Activity(sram_words=words_touched(word, body.address, [(body.count, size)], size))
    return Activity()


def panel_depth(config: Config, m: int, n: int) -> int:
    """How much of a block's depth one of the tensor unit's operand panels holds."""
    rows = max(m, n) if min(m, n) <= config.tensor_cols else MAX_BLOCK
    return RUN * config.tensor_rows * (8 if rows <= MAX_BLOCK // 4 else 4 if rows <= MAX_BLOCK // 2 else 2)


def _transfer_words(word: int, body: Dma, inward: bool) -> int:
    steps = [(dimension.count, dimension.sram_stride) for dimension in body.dims]
    rows = prod(count for count, _ in steps)
    if not rows * body.length or (body.mode == DmaMode.FILL and not inward):
        return 0
    near, length = BY_CODE[body.sram_format], body.length
    if body.mode == DmaMode.TRANSPOSE:
        if inward:
            length, steps[0] = steps[0][0], (length, steps[0][1])
        return words_touched(word, body.sram_address, steps, near.row_bytes(length), word)
    indices = rows * (body.mode == DmaMode.INDEXED)
    if not inward and body.stored.is_mx and body.stored is not near:
        # Each block is read twice: for its scale, and for its elements.
        block = near.row_bytes(body.stored.block)
        return indices + 2 * words_touched(word, body.sram_address, steps, near.row_bytes(length), block)
    return indices + words_touched(word, body.sram_address, steps, near.row_bytes(length))


def _product_words(config: Config, body: Matmul) -> int:
    word, m, k, step = config.word_bytes, body.m, body.k, RUN * config.tensor_rows
    depth, words = panel_depth(config, m, body.n), 0
    for code, address, stride, rows in (
        (body.a_format, body.a_address, body.a_stride, m),
        (body.b_format, body.b_address, body.b_stride, body.n),
    ):
        format = BY_CODE[code]
        size = format.row_bytes(k)
        if format.block > step:
            # A block takes two steps, which both read the byte between them. The last may take only one.
            halves = -(-k // step)
            size -= halves % 2 * step * format.element_bits // 8
            words += rows * (halves // 2)
        words += words_touched(word, address, [(rows, stride)], size, format.row_bytes(depth))
    sums = F32.row_bytes(body.n), F32.row_bytes(config.tensor_cols)
    if body.first and body.preload:
        words += words_touched(word, body.scale_address, [(m, body.scale_stride)], F32.block_bytes)
        words += words_touched(word, body.s_address, [(m, body.s_stride)], *sums)
    if body.last:
        words += words_touched(word, body.c_address, [(m, body.c_stride)], *sums)
    return words


def _vector_words(config: Config, node: int, body: Vector, instructions: Sequence[int]) -> int:
    program = tuple(instructions[body.start : body.start + body.setup + body.body + body.finish])
    if program:
        accesses = _accesses(program, body.setup, body.body)
    else:
        accesses = Counter(_Access(i, True, True) for i, used in enumerate(body.streams) if used != Stream())
    words = 0
    for (index, in_loop, writes), times in accesses.items():
        stream, cols = body.streams[index], body.cols if in_loop else VECTOR_WIDTH
        size, steps = BY_CODE[stream.format].block_bytes, [(body.rows, stream.stride)]
        if stream.single:  # It is read again for each issue.
            times, cols = times * (1 if writes else -(-cols // config.lanes(node))), 1
        words += times * words_touched(
            config.word_bytes, stream.address, steps, cols * size, VECTOR_WIDTH * size
        )
    return words


@lru_cache(maxsize=1024)
def _accesses(program: tuple[int, ...], setup: int, body: int) -> Counter[_Access]:
    accesses = Counter[_Access]()
    for place, bits in enumerate(program):
        instruction, in_loop = unpack(Instruction, bits), setup <= place < setup + body
        named = [source - Source.STREAM for source in (instruction.a, instruction.b, instruction.c)]
        read = [stream for stream in named if 0 <= stream < STREAMS]
        if read:
            accesses[_Access(read[0], in_loop, False)] += 1
        if instruction.store < STREAMS:
            accesses[_Access(instruction.store, in_loop, True)] += 1
    return accesses
