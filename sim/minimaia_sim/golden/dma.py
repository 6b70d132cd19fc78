"""What a `Dma` command does."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minimaia_hw.spec.commands import Dma, DmaMode
from minimaia_hw.spec.formats import BF16, BY_CODE, F32, I32, Format
from minimaia_hw.spec.registers import Fault

from . import codec
from .spaces import CommandFault, Far, Sram, require

_CHUNK_BYTES = 1 << 20
_CHUNK_ROWS = 1 << 15


class _Side(NamedTuple):
    space: Far | Sram
    format_code: int
    address: int
    strides: list[int]

    @property
    def format(self) -> Format:
        return BY_CODE[self.format_code]

    def starts(self, steps: Sequence[np.ndarray | int]) -> np.ndarray:
        offsets = sum(step * stride for step, stride in zip(steps, self.strides, strict=False))
        return np.asarray(self.address + offsets)


def check(command: Dma, inward: bool, nodes: int) -> None:
    """It may name the first `nodes` nodes."""
    require(command.node >> nodes == command.chip == 0 and not (inward and command.node.bit_count() > 1))
    if command.mode == DmaMode.FILL:
        require((command.sram_format if inward else command.memory_format) in BY_CODE)
        return
    require(command.memory_format in BY_CODE and command.sram_format in BY_CODE)
    outer, inner = BY_CODE[command.memory_format], BY_CODE[command.sram_format]
    if command.mode == DmaMode.TRANSPOSE:
        require(outer == inner and not outer.is_mx)
    else:
        require(outer == inner or (inner in (F32, BF16) and outer != I32))
    if command.mode == DmaMode.INDEXED:
        require(command.index_address % 4 == 0)


def run(command: Dma, inward: bool, memory: Far, sram: Sram) -> Iterator[int]:
    """Carry out a valid command piece by piece, yielding about the cycles that each piece would take."""
    dims = command.dims
    counts = [dim.count for dim in dims]
    if command.length == 0 or 0 in counts:
        return
    outer = _Side(memory, command.memory_format, command.memory_address, [d.memory_stride for d in dims])
    inner = _Side(sram, command.sram_format, command.sram_address, [d.sram_stride for d in dims])
    source, target = (outer, inner) if inward else (inner, outer)
    if command.mode == DmaMode.TRANSPOSE:
        yield from _transpose(source, target, command.length, counts, memory.word_bytes)
        return

    size = target.format.row_bytes(command.length)
    indices = _indices(command, counts[0], sram) if command.mode == DmaMode.INDEXED else None
    for steps in _walk(counts, size):
        outer_steps = steps if indices is None else (indices[steps[0]], *steps[1:])
        source_steps, target_steps = (outer_steps, steps) if inward else (steps, outer_steps)
        if command.mode == DmaMode.FILL:
            pattern = np.full(-(-size // 4), command.value, "<u4").view(np.uint8)[:size]
            rows = np.broadcast_to(pattern, (len(steps[0]), size))
        else:
            rows = source.space.read(source.starts(source_steps), source.format.row_bytes(command.length))
            if source.format != target.format:
                rows = codec.encode(codec.decode(rows, source.format, command.length), target.format)
        target.space.write(target.starts(target_steps), rows)
        if command.mode == DmaMode.COPY and source.format == target.format and outer.strides[0] == size:
            memory.share_words(outer.starts(steps)[steps[0] > 0], writing=not inward)
        yield rows.size // memory.word_bytes + len(rows)


def _walk(counts: list[int], size: int) -> Iterator[tuple[np.ndarray, ...]]:
    """The steps in each dimension, the first fastest, for a bounded number of `size`-byte items at a time."""
    total = int(np.prod(counts))
    chunk = min(max(1, _CHUNK_BYTES // size), _CHUNK_ROWS)
    for start in range(0, total, chunk):
        yield np.unravel_index(np.arange(start, min(start + chunk, total)), counts, order="F")


def _indices(command: Dma, count: int, sram: Sram) -> np.ndarray:
    indices = sram.read(np.array([command.index_address]), 4 * count).ravel().view("<i4").astype(np.int64)
    bad = (indices < 0) | (indices >= command.value)
    if bad.any():
        raise CommandFault(Fault.BAD_INDEX, int(indices[bad.argmax()]) % 2**32)
    return indices


def _transpose(source: _Side, target: _Side, length: int, counts: list[int], word: int) -> Iterator[int]:
    count, *planes = counts
    size = source.format.block_bytes
    # A strip is whole blocks wide, so that the rows of the blocks are the same however it is cut.
    strip = min(length, max(1, _CHUNK_BYTES // (count * word)) * word // size)
    for steps in _walk(planes, count * strip * size):
        plane = [step[:, None] for step in steps]
        for first in range(0, length, strip):
            width = min(strip, length - first)
            starts = source.starts([np.arange(count), *plane]).ravel() + first * size
            pieces = [source.space.read(*piece) for piece in _block_rows(starts, width * size, word)]
            rows = np.concatenate([piece.reshape(len(starts), -1) for piece in pieces], axis=1)

            elements = rows.view(f"<u{size}").reshape(-1, count, width).swapaxes(1, 2)
            rows = np.ascontiguousarray(elements).view(np.uint8).reshape(-1, count * size)
            starts = target.starts([np.arange(first, first + width), *plane]).ravel()
            for piece_starts, piece_size in _block_rows(starts, count * size, word):
                piece, rows = np.split(rows, [len(piece_starts) // len(starts) * piece_size], axis=1)
                target.space.write(piece_starts, piece.reshape(-1, piece_size))
            yield elements.nbytes // word + len(starts)


def _block_rows(starts: np.ndarray, size: int, word: int) -> Iterator[tuple[np.ndarray, int]]:
    """Rows cut into words, and then what is left of each: the hardware moves these one by one."""
    whole = size - size % word
    if whole:
        yield (starts[:, None] + np.arange(0, whole, word)).ravel(), word
    if whole < size:
        yield starts + whole, size - whole
